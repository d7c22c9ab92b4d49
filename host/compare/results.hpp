// What `check`, `bench` and `tune` find. docs/benchmarking.md lays out its JSON.
#pragma once

#include "host/compare/cases.hpp"
#include "host/compare/floor.hpp"
#include "host/tune/autotune.hpp"

namespace convolt {

/// One case. A figure that was not measured is zero.
struct Row {
  std::string kind;
  std::string name;
  std::int64_t batch = 0;
  std::string mode;
  std::string operation;
  std::string id;  ///< Tells it from any other case, and survives JSON whatever bytes its name has.
  bool listed = false;

  std::string family;
  std::string candidate;
  double us = 0;
  double default_us = 0;
  double cudnn_us = 0;
  double floor_us = 0;
  std::string cudnn_plan;
  std::int64_t cudnn_timed = 0;    ///< How many of its plans were.
  std::int64_t cudnn_untried = 0;  ///< For want of time to compile them.
  std::vector<Measurement> candidates;

  std::int64_t checked = 0;  ///< Elements, against the reference.
  double worst = 0;          ///< The largest error, as a share of what is allowed.
  std::int64_t cudnn_checked = 0;
  double cudnn_worst = 0;

  std::string note;
  std::string error;        ///< convolt's.
  std::string cudnn_error;  ///< Why cuDNN, which can express the layer, ran no plan for it.
  std::string without;      ///< The barred families that would have been candidates.
  bool retry = false;       ///< It is to be done again, and stands until then.

  /// With either error, or a candidate that gave a wrong result.
  bool failed() const;
};

Row row_for(const Case& each);

/// A candidate's name starts with its family's.
inline std::string family_of(const std::string& candidate) {
  return candidate.substr(0, candidate.find(' '));
}

/// A step that never ended, or that took the GPU down.
struct Casualty {
  std::string id;
  std::string step;
  std::string message;
};

struct Results {
  std::string command;
  std::string device;
  bool simulated = false;
  std::string cudnn;        ///< Its version, if it took part.
  std::string cudnn_error;  ///< The engines that it lacked.
  std::string nvrtc;        ///< Its version.
  std::string family;

  Ceilings ceilings;
  std::vector<Row> cases;
  std::optional<Row> network;
  std::int64_t pending = 0;  ///< Cases that the budget left no time for.
  std::vector<Casualty> casualties;
  std::vector<std::string> barred;  ///< Families that hung or faulted too often.

  bool failed() const;
  bool is_from_same_machine(const Results& other) const {
    return device == other.device && cudnn == other.cudnn;
  }
};

std::string to_json(const Results& results);
/// Throws InputError, naming the file.
Results load_results(const std::filesystem::path& path);

}  // namespace convolt
