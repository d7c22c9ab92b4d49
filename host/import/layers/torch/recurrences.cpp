// PyTorch's recurrent layers, and their cells.
#include "host/base/error.hpp"
#include "host/import/layers/torch/torch.hpp"

namespace convolt::layers {
namespace {

/// Each has as many gates as its number says.
enum class Cell { plain = 1, gru = 3, lstm = 4 };

bool is_one_cell(const Arguments& args) { return !args.has("num_layers"); }
int directions_of(const Arguments& args) { return args.flag("bidirectional") ? 2 : 1; }

/// What ends the names of each pass's weights. The passes of one layer stand together.
std::vector<std::string> pass_suffixes(const Arguments& args) {
  if (is_one_cell(args)) return {""};
  constexpr std::int64_t most_layers = 64;
  const std::int64_t count = args.integer("num_layers");
  if (count < 1 || count > most_layers)
    throw input_error("num_layers must be from 1 to {}, not {}", most_layers, count);
  std::vector<std::string> suffixes;
  suffixes.reserve(count * directions_of(args));
  for (int pass = 0; pass < count * directions_of(args); ++pass)
    suffixes.push_back(
        fmt::format("_l{}{}", pass / directions_of(args), pass % directions_of(args) == 1 ? "_reverse" : ""));
  return suffixes;
}

template <Cell cell>
std::vector<Slot> recurrent_slots(const Arguments& args, const Size& in, int /*rank*/) {
  if (args.has("proj_size") && args.size("proj_size") != 0) throw Unsupported("proj_size is not supported");
  const Size hidden = args.positive("hidden_size");
  const Size gates = hidden * static_cast<int>(cell);
  std::vector<Slot> slots;
  int pass = 0;
  for (const std::string& suffix : pass_suffixes(args)) {
    slots.push_back(
        {"weight_ih" + suffix, {gates, pass++ < directions_of(args) ? in : hidden * directions_of(args)}});
    slots.push_back({"weight_hh" + suffix, {gates, hidden}});
    if (args.flag("bias"))
      slots.insert(slots.end(), {{"bias_ih" + suffix, {gates}}, {"bias_hh" + suffix, {gates}}});
  }
  return slots;
}

/// One direction of one layer, on x [time, batch, features].
emit::RecurrentResult run_pass(const Call& call, Cell cell, const Held& held, const std::string& suffix,
                               const Traced& x, std::span<const Traced> states) {
  Tracer& tracer = call.tracer;
  emit::Recurrence recurrence{.weight = held.at("weight_hh" + suffix),
                              .reverse = suffix.ends_with("_reverse")};
  if (!states.empty()) recurrence.hidden = states[0];
  if (states.size() > 1) recurrence.cell = states[1];
  std::optional<Traced> bias = held["bias_ih" + suffix];
  if (cell == Cell::gru) {
    recurrence.bias = held["bias_hh" + suffix];
  } else if (bias) {
    bias = emit::map(tracer, operand(0) + operand(1), {*bias, held.at("bias_hh" + suffix)});
    // torchinfo counts both biases, which are added here once and for all.
    tracer.count_mult_adds(x.shape[0] * x.shape[1] * product(bias->shape));
  }
  if (cell == Cell::plain && call.args.choice("nonlinearity", {"tanh", "relu"}) == "relu")
    recurrence.cell_activation = activation::relu(operand(0));
  const Traced shares = emit::linear(tracer, x, held.at("weight_ih" + suffix), bias);
  return (cell == Cell::lstm  ? emit::lstm
          : cell == Cell::gru ? emit::gru
                              : emit::plain_rnn)(tracer, shares, recurrence);
}

/// The hidden state and, for an LSTM, the cell's. None if the call gives none.
std::vector<Traced> first_states(const Call& call, Cell cell, const Sizes& shape) {
  if (!call.inputs.has("hx")) return {};
  std::vector<Traced> states = call.tensors(call.inputs["hx"]);
  if (states.size() != (cell == Cell::lstm ? 2U : 1U))
    throw input_error("the first state must be {}", cell == Cell::lstm ? "a pair of tensors" : "one tensor");
  for (const Traced& state : states) {
    if (!std::ranges::equal(state.shape, shape,
                            [&](const Size& a, const Size& b) { return call.tracer.assume_equal(a, b); }))
      throw input_error("the first state must be {}, not {}", to_string(shape), to_string(state.shape));
  }
  return states;
}

template <Cell cell>
Value recurrent(const Call& call) {
  Tracer& tracer = call.tracer;
  const Arguments& args = call.args;
  const bool batched = call.x.rank() == 3;
  const int time_axis = batched && args.flag("batch_first") ? 1 : 0;
  if (!batched && call.x.rank() != 2) {
    refuse_rank(call, args.flag("batch_first") ? "batch (optional), time, features"
                                               : "time, batch (optional), features");
  }
  const Held held(call, incoming(call, "input_size", -1, "hidden_size"));
  const std::vector<std::string> suffixes = pass_suffixes(args);
  Traced x = batched ? emit::move_axis(tracer, call.x, time_axis, 0) : emit::unsqueeze(tracer, call.x, 1);
  const Sizes one_state{x.shape[1], args.positive("hidden_size")};
  Sizes all_states{std::ssize(suffixes), one_state[1]};
  if (batched) all_states.insert(all_states.begin() + 1, one_state[0]);
  const std::vector<Traced> first = first_states(call, cell, all_states);

  std::vector<Traced> directions;
  std::vector<Traced> hidden;
  std::vector<Traced> cells;
  for (const std::string& suffix : suffixes) {
    std::vector<Traced> states = first;
    for (Traced& state : states)
      state = emit::reshape(tracer, emit::slice(tracer, state, 0, std::ssize(hidden), 1), one_state);
    const emit::RecurrentResult result = run_pass(call, cell, held, suffix, x, states);
    hidden.push_back(result.hidden);
    cells.push_back(result.cell);
    directions.push_back(result.sequence);
    if (std::ssize(directions) == directions_of(args))
      x = emit::concat(tracer, std::exchange(directions, {}), 2);
  }
  const auto stacked = [&](const std::vector<Traced>& states) {
    return emit::reshape(tracer, emit::concat(tracer, states, 0), all_states);
  };
  return Value::of({batched ? emit::move_axis(tracer, x, time_axis, 0) : emit::squeeze(tracer, x, 1),
                    cell == Cell::lstm ? Value::of({stacked(hidden), stacked(cells)}) : stacked(hidden)});
}

template <Cell cell>
Value one_step(const Call& call) {
  if (call.x.rank() != 2) refuse_rank(call, "batch, features");
  const Held held(call, incoming(call, "input_size", -1, "hidden_size"));
  const std::vector<Traced> states =
      first_states(call, cell, {call.x.shape[0], call.args.positive("hidden_size")});
  const emit::RecurrentResult result =
      run_pass(call, cell, held, "", emit::unsqueeze(call.tracer, call.x, 0), states);
  return cell == Cell::lstm ? Value::of({result.hidden, result.cell}) : result.hidden;
}

}  // namespace

std::vector<Entry> torch_recurrences() {
  constexpr std::string_view inputs = "input, hx=None";
  constexpr std::string_view placing = "device=None, dtype=None";
  return {
      {"LSTM",
       "input_size, hidden_size, num_layers=1, bias=True, batch_first=False, dropout=0.0, "
       "bidirectional=False, proj_size=0",
       recurrent<Cell::lstm>, placing, "", recurrent_slots<Cell::lstm>, inputs},
      {"GRU",
       "input_size, hidden_size, num_layers=1, bias=True, batch_first=False, dropout=0.0, "
       "bidirectional=False",
       recurrent<Cell::gru>, placing, "", recurrent_slots<Cell::gru>, inputs},
      {"RNN",
       "input_size, hidden_size, num_layers=1, nonlinearity='tanh', bias=True, batch_first=False, "
       "dropout=0.0, bidirectional=False",
       recurrent<Cell::plain>, placing, "", recurrent_slots<Cell::plain>, inputs},
      {"LSTMCell", "input_size, hidden_size, bias=True", one_step<Cell::lstm>, placing, "",
       recurrent_slots<Cell::lstm>, inputs},
      {"GRUCell", "input_size, hidden_size, bias=True", one_step<Cell::gru>, placing, "",
       recurrent_slots<Cell::gru>, inputs},
  };
}

}  // namespace convolt::layers
