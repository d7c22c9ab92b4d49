#include "tests/support/kernels.hpp"

#include <algorithm>
#include <cmath>

#include "host/base/error.hpp"
#include "host/graph/single_op.hpp"
#include "host/reference/evaluate.hpp"
#include "host/reference/verifier.hpp"
#include "host/runtime/engine.hpp"
#include "host/runtime/guarded.hpp"

namespace convolt::test {
namespace {

int setting(const char* name, int usual) {
  const char* text = std::getenv(name);
  return text ? std::stoi(text) : usual;
}

Result as_result(const Verifier::Verdict& verdict) {
  return verdict.passed() ? testing::AssertionSuccess() : testing::AssertionFailure() << verdict.complaint();
}

/// Whether a config makes its family's shortlist depends on the cost model's weights, and a test must not.
Chooser among_all(const std::string& name, const DeviceFacts& device) {
  return
      [name, device, all = std::make_shared<Candidates>()](const Problem& problem, const Candidates& listed) {
        if (const Candidate* candidate = find_candidate(listed, name)) return Chosen{candidate};
        *all = every_candidate(problem, device, name.substr(0, name.find(' ')));
        return Chosen{find_candidate(*all, name)};
      };
}

template <class Check>
Result run_and_check(const Operation& operation, const std::string& candidate, const HostTensor& x,
                     const HostTensor& w, const PlanOptions& options, const Check& check) {
  const Program program = program_of(operation, candidate, options);
  const std::string about = to_string(operation) + ", by " + program.launches.at(0).candidate + ": ";
  try {
    const Result result = check(run_guarded(make_engine(program, {{"w", w}}), {&x, 1})[0]);
    return result ? result : testing::AssertionFailure() << about << result.message();
  } catch (const Error& error) {
    return testing::AssertionFailure() << about << error.what();
  }
}

}  // namespace

Dice::Dice()
    : random_(setting("CONVOLT_TEST_SEED", 1)),
      replay_(__FILE__, __LINE__,
              "replay with CONVOLT_TEST_SEED=" + std::to_string(setting("CONVOLT_TEST_SEED", 1))) {}

std::int64_t Dice::between(std::int64_t low, std::int64_t high) {
  return low + static_cast<std::int64_t>(random_() % (high - low + 1));
}

bool Dice::chance(double probability) { return static_cast<double>(between(0, 999)) < 1000 * probability; }

Shape Dice::each(std::size_t count, std::int64_t low, std::int64_t high) {
  Shape values(count);
  for (std::int64_t& value : values) value = between(low, high);
  return values;
}

HostTensor Dice::integers(const Shape& shape, int reach) {
  HostTensor tensor{shape, std::vector<float>(element_count(shape))};
  for (float& value : tensor.values) value = static_cast<float>(between(-reach, reach));
  return tensor;
}

int Dice::cases(int usual) { return usual * setting("CONVOLT_TEST_EFFORT", 1); }

Operation conv_operation(const Shape& x, const Shape& w, const ConvOptions& options, DType dtype,
                         Layout layout) {
  return only_operation(conv_graph(x, w, false, options), dtype, layout);
}

Operation pool_operation(const Shape& x, const PoolOptions& options, DType dtype, Layout layout) {
  return only_operation(pool_graph(x, options), dtype, layout);
}

PlanOptions on_device(PlanOptions options) {
  if (!options.device) options.device = device_facts();
  return options;
}

std::vector<std::string> candidates_of(std::string_view family, const Operation& operation,
                                       const PlanOptions& options) {
  PlanOptions preferring = on_device(options);
  preferring.family = family;
  std::vector<std::string> names = candidate_names(operation, preferring);
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(preferring.family + " "); });
  return names;
}

std::string candidate_with(std::string_view family, std::string_view words, const Operation& operation,
                           const PlanOptions& options) {
  const Problem problem(region_of(operation, options.alignment));
  Candidates all = every_candidate(problem, *on_device(options).device, family);
  std::erase_if(all, [&](const Candidate& each) { return each.name().find(words) == std::string::npos; });
  if (all.empty()) throw input_error("{} has no '{}' for {}", family, words, to_string(operation));
  return std::ranges::min(all, {}, &Candidate::cost).name();
}

Program program_of(const Operation& operation, const std::string& candidate, const PlanOptions& options) {
  if (candidate.empty()) return make_program(operation, on_device(options));
  Program program =
      make_program(operation, on_device(options), among_all(candidate, *on_device(options).device));
  if (program.launches.back().candidate != candidate)
    throw input_error("{} has no candidate '{}'", to_string(operation), candidate);
  return program;
}

Result is_accurate(const Operation& operation, const std::string& candidate, const HostTensor& x,
                   const HostTensor& w, const PlanOptions& options) {
  return run_and_check(operation, candidate, x, w, options,
                       [&](const HostTensor& y) { return as_result(Verifier(operation, x, w)(y)); });
}

Result is_exact(const Operation& operation, const std::string& candidate, const PlanOptions& options) {
  Dice dice;
  const HostTensor x = dice.integers(operation.x, operation.conv() ? 2 : 100);
  const HostTensor w = dice.integers(operation.w);
  // An average is a quotient, which no type holds exactly.
  if (operation.pool() && operation.pool()->mode != op::Pool::Mode::max)
    return is_accurate(operation, candidate, x, w, options);
  return run_and_check(operation, candidate, x, w, options, [&](const HostTensor& y) {
    return is_close(y, evaluate(to_graph(operation), {&x, 1}, {{"w", w}}, operation.dtype)[0], 0);
  });
}

Result contains_non_finites(const Operation& operation, const std::string& candidate,
                            const PlanOptions& options) {
  Dice dice;
  HostTensor x = dice.integers(operation.x);
  for (const float value : {NAN, INFINITY, -INFINITY}) {
    for (int copy = 0; copy < 2; ++copy) x.values[dice.between(0, std::ssize(x.values) - 1)] = value;
  }
  x.values.front() = x.values.back() = NAN;
  return is_accurate(operation, candidate, x, dice.integers(operation.w), options);
}

Result is_close(const HostTensor& actual, const HostTensor& expected, double tolerance) {
  if (actual.shape != expected.shape)
    return testing::AssertionFailure()
           << "the shape is " << to_string(actual.shape) << ", not " << to_string(expected.shape);
  return as_result(within_share(actual, expected, tolerance));
}

Result matches_reference(const Graph& graph, const PlanOptions& options, double tolerance,
                         const Chooser& choose, const SizeClass* sizes) {
  Dice dice;
  Weights weights = seeded_weights(graph, 1);
  std::vector<HostTensor> inputs;
  for (const Graph::Port& port : graph.inputs) {
    const Shape& shape = graph[port.node].shape;
    inputs.push_back(tolerance == 0 ? dice.integers(shape) : seeded_tensor(shape, inputs.size()));
  }
  if (tolerance == 0) {
    for (auto& [name, weight] : weights) weight = dice.integers(weight.shape, 1);
  }
  const std::vector<HostTensor> expected = evaluate(graph, inputs, weights, options.dtype);
  const std::vector<HostTensor> actual =
      run_guarded(make_engine(make_program(graph, on_device(options), choose, sizes), weights), inputs);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (Result close = is_close(actual[i], expected[i], tolerance); !close)
      return close << " in output " << graph.outputs[i].name;
  }
  return testing::AssertionSuccess();
}

Result fuses_an_epilogue(const Operation& operation, const std::string& candidate) {
  Graph graph = to_graph(operation);
  Shape per_channel(operation.y.size(), 1);
  per_channel[1] = operation.y[1];
  const NodeId bias = graph.add({op::Weight{"bias"}, {}, per_channel, "y"});
  const NodeId residual = graph.add({op::Input{}, {}, operation.y, "residual"});
  graph.inputs.push_back({"residual", residual});
  NodeId& y = graph.outputs.front().node;
  y = graph.add(
      {op::Map{apply(Fn::max, operand(0) + operand(1) + operand(2))}, {y, bias, residual}, operation.y, "y"});

  const PlanOptions options{
      .dtype = operation.dtype, .layout = operation.x_layout, .output_layout = operation.y_layout};
  const Chooser choose = among_all(candidate, device_facts());
  const Program program = make_program(graph, on_device(options), choose);
  const Launch& last = program.launches.back();
  if (program.launches.size() != (last.call.input_copy ? 2 : 1) || last.candidate != candidate)
    return testing::AssertionFailure() << to_string(operation) << " is not one launch of " << candidate;
  return matches_reference(graph, options, 0, choose)
         << " of " << to_string(operation) << ", by " << candidate;
}

void precompile(std::span<const Program> programs) {
  std::vector<Kernel> kernels;
  for (const Program& program : programs) std::ranges::copy(kernels_of(program), std::back_inserter(kernels));
  load_kernels(kernels, 0);
}

bool is_simulated() { return device_facts().name.starts_with("Simulated"); }

void* probe_symbol(const char* name) { return driver().symbol(name); }

void run_blocks(const Engine& engine, const TensorRef& x, const TensorRef& y,
                std::span<const std::int64_t> blocks) {
  const auto select = [](std::span<const std::int64_t> chosen) {
    if (is_simulated()) SIM_PROBE(convolt_sim_select_blocks)(chosen.data(), chosen.size());
  };
  Context context = engine.context();
  select(blocks);
  const std::shared_ptr<void> restore(nullptr, [&](void*) { select({}); });
  context.run({x}, {y});
  synchronize();
}

sim::Counters count_run(const Program& program) {
  const Engine engine = make_engine(program, seeded_weights(program.graph, 1));
  std::vector<HostTensor> inputs;
  inputs.reserve(program.inputs.size());
  for (const Port& port : program.inputs) inputs.push_back(seeded_tensor(port.shape, 1));
  SIM_PROBE(convolt_sim_reset_counters)();
  engine.run(inputs);
  sim::Counters counters;
  SIM_PROBE(convolt_sim_read_counters)(&counters);
  return counters;
}

}  // namespace convolt::test
