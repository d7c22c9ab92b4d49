// Recurrent layers, unrolled over time.
#include "host/base/error.hpp"
#include "host/graph/lowerings.hpp"

namespace convolt::emit {
namespace {

struct CellState {
  std::optional<Traced> hidden;
  std::optional<Traced> cell;
};

using CellStep = CellState (*)(Tracer&, const Traced& shares, const CellState&, const Recurrence&);

Expression of(const Expression& function, const Expression& argument) {
  return function.substitute({&argument, 1});
}

/// The part of `gates` that belongs to one gate.
Traced gate_of(Tracer& tracer, const Traced& gates, const Recurrence& recurrence, int index) {
  const Size& units = recurrence.weight.shape[1];
  return slice(tracer, gates, 1, units * index, units);
}

Traced with_recurrent_share(Tracer& tracer, const Traced& shares, const CellState& state,
                            const Recurrence& recurrence) {
  if (!state.hidden) return shares;
  const ConvSpec same{.axes = std::vector<SizeAxis>(shares.rank() - 2), .padding = Padding::same_upper};
  return map(tracer, operand(0) + operand(1), {conv(tracer, *state.hidden, recurrence.weight, same), shares});
}

CellState lstm_step(Tracer& tracer, const Traced& shares, const CellState& state,
                    const Recurrence& recurrence) {
  const Traced gates = with_recurrent_share(tracer, shares, state, recurrence);
  const auto gate = [&](int index) { return gate_of(tracer, gates, recurrence, index); };

  std::vector operands{gate(recurrence.order.input), gate(recurrence.order.cell)};
  Expression update = of(recurrence.gate_activation, operand(0)) * of(recurrence.cell_activation, operand(1));
  if (state.cell) {
    operands.insert(operands.end(), {gate(recurrence.order.forget), *state.cell});
    update = update + of(recurrence.gate_activation, operand(2)) * operand(3);
  }
  const Traced cell = map(tracer, update, operands);
  const Expression output =
      of(recurrence.gate_activation, operand(0)) * of(recurrence.output_activation, operand(1));
  return {map(tracer, output, {gate(recurrence.order.output), cell}), cell};
}

CellState gru_step(Tracer& tracer, const Traced& shares, const CellState& state,
                   const Recurrence& recurrence) {
  const auto gate = [&](const Traced& gates, int index) { return gate_of(tracer, gates, recurrence, index); };
  const auto opening = of(recurrence.gate_activation, operand(0) + operand(1));
  const auto& [reset, update, candidate, unused] = recurrence.order;
  const Traced hidden =
      state.hidden ? *state.hidden : filled(tracer, 0, {shares.shape[0], recurrence.weight.shape[1]});
  const auto product = [&](const Traced& x, int first_gate, int gates) {
    const Size& units = recurrence.weight.shape[1];
    const auto rows = [&](const Traced& all) {
      return slice(tracer, all, 0, units * first_gate, units * gates);
    };
    return linear(tracer, x, rows(recurrence.weight),
                  recurrence.bias ? std::optional(rows(*recurrence.bias)) : std::nullopt);
  };
  const Traced own = product(hidden, 0, recurrence.resets_first ? candidate : 3);
  Traced fresh;
  if (recurrence.resets_first) {
    const Traced kept = map(tracer, opening * operand(2), {gate(shares, reset), gate(own, reset), hidden});
    fresh = map(tracer, of(recurrence.cell_activation, operand(0) + operand(1)),
                {gate(shares, candidate), product(kept, candidate, 1)});
  } else {
    fresh = map(tracer, of(recurrence.cell_activation, operand(2) + opening * operand(3)),
                {gate(shares, reset), gate(own, reset), gate(shares, candidate), gate(own, candidate)});
  }
  return {map(tracer, operand(2) + opening * (operand(3) - operand(2)),
              {gate(shares, update), gate(own, update), fresh, hidden})};
}

CellState plain_step(Tracer& tracer, const Traced& shares, const CellState& state,
                     const Recurrence& recurrence) {
  return {map(tracer, recurrence.cell_activation, {with_recurrent_share(tracer, shares, state, recurrence)})};
}

RecurrentResult unroll(Tracer& tracer, const Traced& shares, const Recurrence& recurrence, int gates,
                       CellStep advance) {
  const Sizes& weight = recurrence.weight.shape;
  if (shares.rank() < 3 || shares.shape.size() != weight.size() + 1 ||
      !tracer.assume_equal(weight[0], weight[1] * gates) ||
      !tracer.assume_equal(shares.shape[2], weight[0])) {
    throw input_error("the recurrent weight {} does not fit gates of {}", to_string(weight),
                      to_string(shares.shape));
  }
  const Size& time = shares.shape[0];
  if (!tracer.assume_at_least(time, 1)) throw input_error("the sequence is empty");
  constexpr int longest = Tracer::max_nodes / 16;
  if (tracer.builds_graph() && time.number() > longest) {
    throw input_error("a sequence has at most {} steps, not {}; cut it into pieces", longest, time.number());
  }
  const Size counted = tracer.row().mult_adds;

  // Every step has the same shapes, so one is enough where no graph is built.
  const std::int64_t steps = tracer.builds_graph() ? time.number() : 1;
  CellState state{recurrence.hidden, recurrence.cell};
  std::vector<Traced> outputs(recurrence.keep_sequence ? steps : 0);
  for (std::int64_t step = 0; step < steps; ++step) {
    const std::int64_t at = recurrence.reverse ? steps - 1 - step : step;
    state = advance(tracer, squeeze(tracer, slice(tracer, shares, 0, at, 1), 0), state, recurrence);
    state.hidden->field.lose();
    if (recurrence.keep_sequence) outputs[at] = unsqueeze(tracer, *state.hidden, 0);
  }

  RecurrentResult result{.hidden = *state.hidden, .cell = state.cell.value_or(Traced{})};
  if (recurrence.keep_sequence) {
    result.sequence = concat(tracer, outputs, 0);
    result.sequence.shape[0] = time;
  }
  Sizes positions = shares.shape;
  positions[2] = 1;
  tracer.row().mult_adds =
      counted + (product(weight) + (recurrence.bias ? weight[0] : 0)) * product(positions);
  tracer.row().in_features.reset();
  tracer.row().receptive_field.clear();
  return result;
}

}  // namespace

RecurrentResult lstm(Tracer& tracer, const Traced& shares, const Recurrence& recurrence) {
  return unroll(tracer, shares, recurrence, 4, lstm_step);
}

RecurrentResult gru(Tracer& tracer, const Traced& shares, const Recurrence& recurrence) {
  return unroll(tracer, shares, recurrence, 3, gru_step);
}

RecurrentResult plain_rnn(Tracer& tracer, const Traced& shares, const Recurrence& recurrence) {
  return unroll(tracer, shares, recurrence, 1, plain_step);
}

}  // namespace convolt::emit
