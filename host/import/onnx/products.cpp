// Matrix products and recurrent layers.
#include "host/graph/products.hpp"

#include <algorithm>

#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"
#include "host/import/onnx/operators.hpp"

namespace convolt::onnx {
namespace {

Traced matmul(const Call& call) {
  const auto factor = [&](std::size_t input) {
    return emit::Factor{.stored = call.tensor(input), .constant = !call.inputs[input].varies};
  };
  const emit::Factor a = factor(0);
  return emit::matmul(call.tracer, a, factor(1));
}

Traced gemm(const Call& call) {
  Tracer& tracer = call.tracer;
  const auto factor = [&](std::size_t input, std::string_view attribute) {
    const Traced x = call.tensor(input);
    if (x.rank() != 2) throw input_error("input {} must be a matrix, not {}", input, to_string(x.shape));
    return emit::Factor{x, call.node.integer(attribute, 0) != 0, !call.inputs[input].varies};
  };
  const auto scaled = [&](int index, std::string_view attribute) {
    const double scale = call.node.real(attribute, 1);
    return scale == 1 ? operand(index) : operand(index) * scale;
  };
  const emit::Factor a = factor(0, "transA");
  Traced y = emit::matmul(tracer, a, factor(1, "transB"));
  if (!call.has(2) || call.node.real("beta", 1) == 0) {
    return scaled(0, "alpha") == operand(0) ? y : emit::map(tracer, scaled(0, "alpha"), {y});
  }
  Traced sum = emit::map(tracer, scaled(0, "alpha") + scaled(1, "beta"), {y, call.tensor(2)});
  if (sum.shape != y.shape)
    throw input_error("C is {}, which does not fit the product {}", to_string(call.shape(2)),
                      to_string(y.shape));
  tracer.count_mult_adds(product(y.shape));
  return sum;
}

enum RecurrentInput : std::size_t {
  sequence,
  input_weight,
  recurrent_weight,
  biases,
  lengths,
  first_hidden,
  first_cell,
  peepholes
};

std::optional<Expression> gate_function(std::string_view name) {
  if (name == "Sigmoid") return activation::sigmoid(operand(0));
  if (name == "Tanh") return activation::tanh(operand(0));
  if (name == "Relu") return activation::relu(operand(0));
  return {};
}

std::string recurrent_objection(const NodeProto& node) {
  if (node.inputs.size() > peepholes && !node.inputs[peepholes].empty()) return "peepholes are not supported";
  if (node.find("clip") || node.integer("input_forget", 0) != 0)
    return "clip and input_forget are not supported";
  if (const Attribute* names = node.find("activations")) {
    for (const std::string_view name : names->texts) {
      if (!gate_function(name)) return fmt::format("the activation {} is not supported", name);
    }
  }
  return "";
}

/// LSTM, GRU and RNN.
class Recurrent {
 public:
  explicit Recurrent(const Call& call)
      : call_(call),
        tracer_(call.tracer),
        direction_(call.node.text("direction", "forward")),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(call.node.integer("layout", 0) != 0),
        x_(time_first(sequence)) {
    if (direction_ != "forward" && direction_ != "reverse" && directions_ == 1) {
      throw input_error("direction is '{}', not forward, reverse or bidirectional", direction_);
    }
    const auto is_whole = [&](const Size& length) { return length == x_.shape[0]; };
    if (call.has(lengths) && !std::ranges::all_of(call.integers(lengths).values, is_whole)) {
      throw input_error("sequence_lens is supported only if every sequence has all {} steps",
                        to_string(x_.shape[0]));
    }
  }

  std::vector<Traced> trace() const {
    const bool has_cell = call_.node.type == "LSTM";
    std::vector<std::vector<Traced>> parts(has_cell ? 3 : 2);
    for (int direction = 0; direction < directions_; ++direction) {
      const emit::RecurrentResult result = run(direction);
      parts[0].push_back(emit::unsqueeze(tracer_, result.sequence, 1));
      parts[1].push_back(emit::unsqueeze(tracer_, result.hidden, 0));
      if (has_cell) parts[2].push_back(emit::unsqueeze(tracer_, result.cell, 0));
    }
    std::vector<Traced> outputs;
    for (const std::vector<Traced>& each_direction : parts) {
      const int axis = each_direction[0].rank() - 3;
      const Traced joined = emit::concat(tracer_, each_direction, axis);
      outputs.push_back(batch_first_ ? emit::move_axis(tracer_, joined, axis + 1, 0) : joined);
    }
    return outputs;
  }

 private:
  Traced time_first(RecurrentInput input) const {
    Traced x = call_.tensor(input);
    if (x.rank() != 3) throw input_error("input {} must have 3 axes, not be {}", +input, to_string(x.shape));
    return batch_first_ ? emit::move_axis(tracer_, x, 1, 0) : x;
  }

  Traced part(const Traced& all, int rank, int direction) const {
    if (all.rank() != rank || all.shape[0] != directions_) {
      throw input_error("{} must have {} axes, the first for the {} directions", to_string(all.shape), rank,
                        directions_);
    }
    return emit::squeeze(tracer_, emit::slice(tracer_, all, 0, direction, 1), 0);
  }

  /// The input's bias and the recurrence's, one above the other.
  Traced both_biases(int direction, const Size& gates) const {
    return emit::reshape(tracer_, part(call_.tensor(biases), 2, direction), {2, gates});
  }

  /// The functions that "activations" lists for each direction.
  void set_activations(int direction, std::initializer_list<Expression*> functions) const {
    const Attribute* names = call_.node.find("activations");
    if (!names) return;
    if (names->texts.size() < functions.size() * directions_)
      throw input_error("activations needs {} names for each direction", functions.size());
    auto name = names->texts.begin() + std::ssize(functions) * direction;
    for (Expression* function : functions) *function = *gate_function(*name++);
  }

  std::optional<Traced> state(RecurrentInput input, int direction, const Size& units) const {
    if (!call_.has(input)) return {};
    Traced given = part(time_first(input), 3, direction);
    if (!tracer_.assume_equal(given.shape[0], x_.shape[1]) || !tracer_.assume_equal(given.shape[1], units)) {
      throw input_error("an initial state is {}, but the batch is {} and hidden_size {}",
                        to_string(given.shape), to_string(x_.shape[1]), to_string(units));
    }
    return given;
  }

  emit::RecurrentResult run(int direction) const {
    const Traced w = part(call_.tensor(input_weight), 3, direction);
    const Traced r = part(call_.tensor(recurrent_weight), 3, direction);
    emit::Recurrence recurrence{.weight = r,
                                .order = {.input = 0, .forget = 2, .cell = 3, .output = 1},
                                .hidden = state(first_hidden, direction, r.shape[1]),
                                .cell = state(first_cell, direction, r.shape[1]),
                                .reverse = direction == 1 || direction_ == "reverse"};
    std::optional<Traced> bias =
        call_.has(biases) ? std::optional(both_biases(direction, w.shape[0])) : std::nullopt;
    if (call_.node.type == "GRU") {
      recurrence.order = {.input = 1, .forget = 0, .cell = 2};
      recurrence.resets_first = call_.node.integer("linear_before_reset", 0) == 0;
      set_activations(direction, {&recurrence.gate_activation, &recurrence.cell_activation});
      if (bias) {
        const auto row = [&](int index) {
          return emit::squeeze(tracer_, emit::slice(tracer_, *bias, 0, index, 1), 0);
        };
        recurrence.bias = row(1);
        bias = row(0);
      }
      return emit::gru(tracer_, emit::linear(tracer_, x_, w, bias), recurrence);
    }
    // Here the two biases only ever act as their sum.
    if (bias) bias = emit::reduce(tracer_, emit::Reduction::sum, *bias, {0}, false);
    const Traced shares = emit::linear(tracer_, x_, w, bias);
    if (call_.node.type == "RNN") {
      set_activations(direction, {&recurrence.cell_activation});
      return emit::plain_rnn(tracer_, shares, recurrence);
    }
    set_activations(
        direction, {&recurrence.gate_activation, &recurrence.cell_activation, &recurrence.output_activation});
    return emit::lstm(tracer_, shares, recurrence);
  }

  const Call& call_;
  Tracer& tracer_;
  std::string_view direction_;
  int directions_;
  bool batch_first_;
  Traced x_;
};

Operator recurrent(std::string_view type) {
  return {.type = type,
          .work = Operator::Work::heavy,
          .known_inputs = 1U << lengths,
          .objection = recurrent_objection,
          .traces_several = [](const Call& call) { return Recurrent(call).trace(); }};
}

}  // namespace

Operators product_operators() {
  constexpr auto heavy = Operator::Work::heavy;
  return {{"MatMul", matmul, heavy},
          {"Gemm", gemm, heavy},
          recurrent("LSTM"),
          recurrent("GRU"),
          recurrent("RNN")};
}

}  // namespace convolt::onnx
