// What is checked, timed or tuned: the layers of a suite or of a model, each in one mode at one batch.
#pragma once

#include "host/compare/suite.hpp"
#include "host/plan/program.hpp"

namespace convolt {

struct Case {
  std::string kind;
  std::string name;
  Operation operation;
  bool listed = false;           ///< At the batch that its suite lists.
  std::optional<Region> launch;  ///< If it stands for a model's launch, with all that is fused into it.

  Region region() const { return launch ? *launch : region_of(operation); }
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

/// Mode after mode, in which classes take turns: a run that is cut short has the first modes whole, and some
/// of each class in the next.
std::vector<Case> cases_of(std::span<const SuiteLayer> suite, const Selection& selection = {});

/// A program's convolutions and pools, fused ones too. One that is repeated stands once, by its first name.
std::vector<Case> cases_of(const Program& program, DType dtype);

/// Each launch that planning the program weighed, as it would run.
std::vector<Case> fused_cases_of(const Program& program);

/// How a whole network is labelled.
inline constexpr const char* network_kind = "network";
inline constexpr const char* network_name = "whole network";
std::int64_t batch_of(const Program& program);
std::string mode_of(const Program& program, const PlanOptions& options);

}  // namespace convolt
