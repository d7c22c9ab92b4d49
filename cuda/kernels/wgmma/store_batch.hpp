// How many stores of an epilogue load their operands at once. Each batch is a round trip to memory, and
// registers limit its size.
#pragma once

#include "cuda/kernels/wgmma/config.hpp"

namespace convolt {

struct OperandRegisters {
  int addresses;
  int residuals = 0;  ///< Operands that vary with the pixel,
  int biases = 0;     ///< and the others.
};

/// For one store in each of so many rows, which have the same channels.
constexpr OperandRegisters operand_registers(const WgmmaConfig& config, int rows) {
  const LayerConfig& layer = config.layer;
  OperandRegisters registers{2 * rows};
  for (int i = 0; i < layer.epilogue.operand_count; ++i) {
    const TensorConfig& operand = layer.epilogue.operands[i];
    const bool is_bias = operand.is_same_for_all_pixels();
    const int elements = !is_bias                       ? rows * config.store_vector
                         : operand.strides.channel == 0 ? 0
                         : layer.y.channels_last()      ? config.store_vector
                                                        : 1;
    const bool is_packed = operand.channels_last() == layer.y.channels_last();
    (is_bias ? registers.biases : registers.residuals) +=
        is_packed ? ceil_div(elements * bytes_of(operand.type), 4) : elements;
  }
  return registers;
}

/// In the registers that the fragments of A had.
constexpr int stores_in_flight(const WgmmaConfig& config, int rows) {
  constexpr int spare = 48;
  const OperandRegisters each = operand_registers(config, rows);
  return lesser(greater(spare * rows / (each.addresses + each.residuals + each.biases), 1), 8);
}

/// Of stores straight from the accumulators. A column is a store wide.
struct StoreBatch {
  int rows;  ///< They load a bias once.
  int columns;
  int bias_columns;
};

/// Residuals come from far away, so they get every register that can be spared, and biases follow a column at
/// a time.
constexpr StoreBatch store_batch(const WgmmaConfig& config) {
  const int count = config.stored_n() / 4 / config.store_vector;
  const bool shares_biases = config.layer.y.channels_last() && operand_registers(config, 1).biases > 0;
  const int rows = divisor_up_to(2 * config.tile.accumulators(),
                                 shares_biases ? lesser(stores_in_flight(config, 4), 4) : 1);
  const OperandRegisters each = operand_registers(config, rows);
  if (each.residuals == 0) {
    const int columns = divisor_up_to(count, stores_in_flight(config, rows) / rows);
    return {rows, columns, columns};
  }
  const int accumulators = config.tile.accumulators() * config.tile.n / 2;
  const int spare = config.budget.consumer_registers - accumulators - 40;
  return {rows, divisor_up_to(count, lesser((spare - each.biases) / (rows + each.residuals), 16 / rows)), 1};
}

}  // namespace convolt
