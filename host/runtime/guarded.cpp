#include "host/runtime/guarded.hpp"

#include <algorithm>

#include "host/runtime/engine.hpp"

namespace convolt {
namespace {

constexpr std::int64_t band_bytes = 4096;
constexpr unsigned char poison = 0xff;  // A NaN in every type.

}  // namespace

GuardedTensor::GuardedTensor(const TensorSpec& spec, int on_device, int alignment)
    : TensorRef{spec, nullptr, on_device,
                DeviceBuffer(spec.bytes() + alignment + 2 * band_bytes, on_device)} {
  data = owner.data() + band_bytes + alignment;
  const SetupScope scope(device);
  CONVOLT_CUDA(cuMemsetD8Async, device_address(owner.data()), poison, owner.size(), nullptr);
  CONVOLT_CUDA(cuStreamSynchronize, nullptr);
}

bool GuardedTensor::bands_are_intact() const {
  const SetupScope scope(device);
  std::vector<unsigned char> bands(2 * band_bytes);
  CONVOLT_CUDA(cuMemcpyDtoH, bands.data(), device_address(data) - band_bytes, band_bytes);
  CONVOLT_CUDA(cuMemcpyDtoH, bands.data() + band_bytes, device_address(data) + bytes(), band_bytes);
  return std::ranges::count(bands, poison) == std::ssize(bands);
}

std::vector<HostTensor> run_guarded(const Engine& engine, std::span<const HostTensor> inputs) {
  const Program& program = engine.state().program();
  std::vector<GuardedTensor> tensors;
  for (const Port& port : program.inputs) {
    const HostTensor& values = inputs[tensors.size()];
    upload(values, tensors.emplace_back(port, engine.device(), program.alignment));
  }
  for (const Port& port : program.outputs) tensors.emplace_back(port, engine.device(), program.alignment);
  const std::vector<Binding> bindings(tensors.begin(), tensors.end());
  const GuardedTensor arena(tensor_spec({program.arena.bytes / 2}, f16), engine.device());

  Context context = engine.context(arena.data, arena.bytes());
  context.run(std::span(bindings).first(inputs.size()), std::span(bindings).subspan(inputs.size()));
  std::vector<HostTensor> outputs;
  for (const GuardedTensor& output : std::span(tensors).subspan(inputs.size()))
    outputs.push_back(download(output));
  if (!arena.bands_are_intact() || !std::ranges::all_of(tensors, &GuardedTensor::bands_are_intact)) {
    throw Error("a kernel wrote outside its tensors");
  }
  return outputs;
}

}  // namespace convolt
