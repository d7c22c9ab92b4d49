#include "host/import/layers/builder.hpp"

#include <algorithm>

#include "host/base/error.hpp"

namespace convolt::layers {

Value Builder::row(const Place& place, const std::function<Value()>& body) {
  Value result;
  std::vector<Value> tensors;
  const Traced first = tracer_.layer(place.label, [&] {
    result = body();
    tensors = tensors_in(result);
    if (tensors.empty()) throw input_error("it gives no tensor");
    return tensors[0].tensor().traced;
  });
  for (const Value& value : tensors) value.tensor().traced.source = first.source;
  return result;
}

Value Builder::apply(const BoundLayer& layer, const Place& place, std::vector<Argument> inputs) {
  return row(place, [&] { return layer.trace(tracer_, place, std::move(inputs)); });
}

Value Builder::call(std::string_view function, const Place& place, std::vector<Argument> given,
                    const std::vector<Sizes>& expected) {
  const Callable* callable = find_function(function);
  const int line = place.label.line;
  if (!callable)
    throw Unsupported(fmt::format("{}convolt does not know the function {:.60}", at_line(line), function));
  const Arguments args = [&] {
    try {
      return Arguments({std::string(function), line}, std::move(given), *callable->signature);
    } catch (const InputError& error) {
      throw Unsupported(error.what());
    }
  }();
  if (!callable->entry->rule) return args.first();
  return row(place, [&] {
    Value result = callable->trace(tracer_, place, args, args);
    const auto shape_of = [](const Value& value) -> const Sizes& { return value.tensor().traced.shape; };
    if (!expected.empty() && !std::ranges::equal(tensors_in(result), expected, {}, shape_of))
      throw Unsupported("convolt's rule is for another form of this function");
    return result;
  });
}

Value Builder::call_without_rule(const Place& place, const std::vector<Argument>& given,
                                 const std::vector<Sizes>& shapes) {
  return row(place, [&] {
    // The first operation that convolt lacks stays the reason for all that follows from it.
    int lack = -1;
    for (const Argument& argument : given) {
      for (const Value& value : tensors_in(argument.value)) {
        const int own = traced(value).lack;
        if (own >= 0 && (lack < 0 || own < lack)) lack = own;
      }
    }
    std::vector<Value> results;
    results.reserve(shapes.size());
    for (const Sizes& shape : shapes) {
      Traced result = tracer_.shape_only(shape, place.label.type);
      if (lack >= 0) result.lack = lack;
      results.emplace_back(std::move(result));
    }
    return Value::of(std::move(results));
  });
}

std::string Builder::name_for(std::string_view scope, std::string_view function) {
  const std::string name = fmt::format("{}{}{}", scope, scope.empty() ? "" : ".", function);
  const int earlier = uses_[name]++;
  return earlier == 0 ? name : fmt::format("{}_{}", name, earlier);
}

void Builder::count_idle(std::span<const Slot> weights) {
  Sizes counts;
  std::vector<std::string> owners;
  for (const auto& [name, shape, trained] : weights) {
    if (!trained || tracer_.has_weight(name)) continue;
    counts.push_back(product(shape));
    std::string owner = name.substr(0, name.rfind('.'));
    if (owners.empty() || owners.back() != owner) owners.push_back(std::move(owner));
  }
  tracer_.count_idle_params(sum(counts), owners);
}

}  // namespace convolt::layers
