#include "host/cli/arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "host/base/error.hpp"
#include "host/import/onnx/onnx.hpp"
#include "host/import/source/tokens.hpp"

namespace convolt::cli {

Words in_order(const Words& words, const Words& names, std::string_view option) {
  if (words.size() != names.size())
    throw input_error("{} is given {} times, and the model needs one for each of: {}", option, words.size(),
                      fmt::join(names, ", "));

  std::vector<std::optional<std::string>> values(names.size());
  Words unnamed;
  for (const std::string& word : words) {
    const auto name =
        std::ranges::find_if(names, [&](const std::string& each) { return word.starts_with(each + "="); });
    if (name == names.end()) {
      unnamed.push_back(word);
    } else if (std::exchange(values[name - names.begin()], word.substr(name->size() + 1))) {
      throw input_error("{} is given twice for '{}'", option, *name);
    }
  }
  Words ordered;
  auto next = unnamed.begin();
  for (const std::optional<std::string>& value : values) ordered.push_back(value ? *value : *next++);
  return ordered;
}

Network Arguments::network() const {
  const std::optional<Dialect> chosen =
      dialect.empty() ? std::nullopt : std::optional(parse_dialect(dialect));
  if (model != "-") return load_network(model, chosen, cut);
  require_no_cut(cut);
  // One byte past the limit is enough for the parser to refuse it.
  std::string text;
  for (int c = 0; text.size() <= source::max_text_bytes && (c = getchar_unlocked()) != EOF;)
    text += static_cast<char>(c);
  return parse_layers(text, chosen);
}

std::vector<Sizes> Arguments::input_sizes(const Network& network) const {
  std::vector<Sizes> sizes;
  if (shapes.empty()) return sizes;
  for (const std::string& text : in_order(shapes, names_of(network.inputs()), "--shape"))
    sizes.push_back(parse_shape(text));
  return sizes;
}

std::vector<Shape> Arguments::input_shapes(const Network& network) const {
  std::vector<Shape> numbers;
  for (const Sizes& sizes : input_sizes(network)) numbers.push_back(to_shape(sizes));
  return numbers;
}

std::vector<ShapeRange> Arguments::input_ranges(const Network& network) const {
  std::vector<ShapeRange> ranges;
  for (const std::string& text : in_order(shapes, names_of(network.inputs()), "--shape"))
    ranges.push_back(parse_range(text));
  return ranges;
}

PlanOptions Arguments::plan_options() const {
  PlanOptions options{.dtype = parse_dtype(dtype), .family = family, .tune = tune, .strict = strict};
  if (!layout.empty()) options.layout = parse_layout(layout);
  if (!arch.empty()) options.device = typical_device(arch);
  return options;
}

std::optional<Weights> Arguments::given_weights() const {
  if (!weights.empty()) return load_weights(weights);
  if (is_onnx_path(model)) return load_weights(model);
  return std::nullopt;
}

std::optional<int> Arguments::gpu() const {
  if (device == "cpu") return std::nullopt;
  if (device == "auto") {
    try {
      fmt::print(stderr, "convolt: running on {}\n", device_facts().name);
      return 0;
    } catch (const MachineError& error) {
      fmt::print(stderr, "convolt: running on the CPU: {}\n", error.what());
      return std::nullopt;
    }
  }
  int number = 0;
  const char* end = device.data() + device.size();
  const auto numbered = [&] {
    const auto [stop, error] = std::from_chars(device.data() + 5, end, number);
    return stop == end && error == std::errc{};
  };
  if (device != "cuda" && !(device.starts_with("cuda:") && numbered()))
    throw input_error("unknown device '{}'; choose from auto, cuda, cuda:N, cpu", device);
  device_facts(number);
  return number;
}

}  // namespace convolt::cli
