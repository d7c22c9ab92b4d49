// What is checked, timed or tuned: the layers of a suite or of a model, each in one mode at one batch.
#pragma once

#include "host/compare/suite.hpp"
#include "host/plan/program.hpp"

namespace convolt {

struct Case {
  std::string kind;
  std::string name;
  Operation operation;

  std::int64_t batch() const { return operation.x[0]; }
  /// As "f16-nhwc", or "f16-nchw-nhwc" where the layer changes the layout.
  std::string mode() const;
};

struct Selection {
  /// Stands among the batches for a layer's own.
  static constexpr std::int64_t listed = 0;

  std::vector<std::string> filters;  ///< Parts of "class/name", any of which selects. None selects all.
  std::vector<Mode> modes{{f16, nhwc}, {f16, nchw}, {f32, nchw}};
  std::vector<std::int64_t> batches{1, listed};

  bool matches(const std::string& kind, const std::string& name) const;
};

std::vector<Case> cases_of(const SuiteLayer& layer, const Selection& selection = {});

/// Classes take turns, so that a run which is cut short has some of each.
std::vector<Case> cases_of(std::span<const SuiteLayer> suite, const Selection& selection = {});

/// A program's convolutions and pools, fused ones too. One that is repeated stands once, by its first name.
std::vector<Case> cases_of(const Program& program, DType dtype);

/// How a whole network is labelled.
std::int64_t batch_of(const Program& program);
std::string mode_of(const Program& program, const PlanOptions& options);

}  // namespace convolt
