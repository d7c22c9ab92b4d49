#include "host/cli/job.hpp"

#include <charconv>

#include "host/base/error.hpp"
#include "host/families/family.hpp"
#include "host/plan/dynamic_sizes.hpp"
#include "host/reference/evaluate.hpp"

namespace convolt::cli {
namespace {

std::int64_t parse_batch(std::string_view text) {
  if (text == "listed") return Selection::listed;
  std::int64_t batch = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), batch);
  if (error != std::errc{} || end != text.end() || batch < 1)
    throw input_error("--batch is a positive number or 'listed', not '{}'", text);
  return batch;
}

Selection selection_of(const Arguments& arguments, const PlanOptions& options) {
  Selection selection{.filters = arguments.filters};
  if (!arguments.modes.empty()) selection.modes.clear();
  for (const std::string& mode : arguments.modes) {
    const std::vector<Mode> modes = mode == "headline" ? Selection{}.modes : std::vector{parse_mode(mode)};
    selection.modes.insert(selection.modes.end(), modes.begin(), modes.end());
  }
  for (Mode& mode : selection.modes)
    mode = {arguments.dtype_is_given ? options.dtype : mode.dtype, options.layout.value_or(mode.layout)};
  if (!arguments.batches.empty()) selection.batches.clear();
  for (const std::string& batch : arguments.batches) selection.batches.push_back(parse_batch(batch));
  return selection;
}

}  // namespace

void require_model_options(const Arguments& arguments) {
  if (!arguments.modes.empty() || !arguments.batches.empty())
    throw input_error("--mode and --batch are for a suite; a model takes --dtype, --layout and --shape");
}

Job::Job(const Arguments& arguments, const std::optional<DeviceFacts>& device, bool fused)
    : options(arguments.plan_options()) {
  if (device) options.device = device;
  require_family(options.family);
  const Selection selection = selection_of(arguments, options);
  if (is_suite_path(arguments.model)) {
    if (!arguments.shapes.empty() || !arguments.weights.empty() || !arguments.cut.empty())
      throw input_error(
          "--outputs, --shape and --weights are for a model; a suite has its own shapes, and takes --batch");
    cases = cases_of(load_suite(arguments.model), selection);
  } else {
    require_model_options(arguments);
    const Network network = arguments.network();
    model = plan(network, arguments.input_shapes(network), options);
    const Program& program = model->state().program;
    cases = fused ? fused_cases_of(program) : cases_of(program, options.dtype);
    if (const std::optional<Program> shared = fused ? program_of_class(*model, options) : std::nullopt) {
      for (Case& each : fused_cases_of(*shared)) cases.emplace_back(std::move(each)).name += " for its class";
    }
    std::erase_if(cases, [&](const Case& each) { return !selection.matches(each.kind, each.name); });
  }
  if (cases.empty() && !selection.filters.empty() &&
      !(model && selection.matches(network_kind, network_name)))
    throw input_error("no layer's class/name holds '{}'", selection.filters.front());
}

Weights Job::weights(const Arguments& arguments) const {
  std::optional<Weights> given = arguments.given_weights();
  return given ? std::move(*given) : seeded_weights(model->state().graph, 1);
}

}  // namespace convolt::cli
