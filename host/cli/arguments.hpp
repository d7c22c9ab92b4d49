// The command line as plain values. Only main.cpp knows the parser, whose header is slow to compile.
#pragma once

#include <limits>

#include "convolt/files.hpp"
#include "convolt/network.hpp"
#include "convolt/plan_options.hpp"

namespace convolt::cli {

using Words = std::vector<std::string>;

struct Arguments {
  std::string model;
  Words shapes;
  std::string dtype = "f32";
  bool dtype_is_given = false;
  std::string layout;
  std::string dialect;
  Words cut;  ///< `--outputs`.
  std::string family;
  std::string arch;
  std::string device = "auto";
  std::string weights;
  bool strict = true;
  bool json = false;
  std::int64_t batch = 0;

  // plan
  bool launches = false;
  std::string svg;

  // run
  Words inputs;
  Words outputs;
  ImageOptions image;
  int top = 0;
  std::string labels;
  bool tune = false;

  // check, bench, tune and compile
  Words filters;
  Words modes;
  Words batches;
  bool family_only = false;
  bool retry = false;
  std::string against;
  std::string results;
  std::string plans;
  double budget = std::numeric_limits<double>::infinity();
  double cudnn_seconds = 2;

  /// MODEL: an ONNX file, a layer list in a file, or `-` for one on standard input.
  Network network() const;
  /// `--shape` in the order of the network's inputs. Empty if none is given.
  std::vector<Sizes> input_sizes(const Network& network) const;
  /// The same, as numbers.
  std::vector<Shape> input_shapes(const Network& network) const;
  std::vector<ShapeRange> input_ranges(const Network& network) const;
  PlanOptions plan_options() const;
  /// Those of `--weights`, else those of an ONNX model.
  std::optional<Weights> given_weights() const;
  /// The GPU's number, or nothing for the CPU. With `auto` it says which it took.
  std::optional<int> gpu() const;
};

/// Puts words that are `VALUE` or `NAME=VALUE` in the order of `names`. `option` is for messages.
Words in_order(const Words& words, const Words& names, std::string_view option);

template <class Ports>
Words names_of(const Ports& ports) {
  Words names;
  for (const auto& port : ports) names.push_back(port.name);
  return names;
}

/// Each gives the exit status, or throws.
int plan_command(const Arguments& arguments);
int run_command(const Arguments& arguments);
int check_command(const Arguments& arguments);
int bench_command(const Arguments& arguments);
int tune_command(const Arguments& arguments);
int compile_command(const Arguments& arguments);

}  // namespace convolt::cli
