#include "host/engine/replay.hpp"

#include <algorithm>

namespace convolt {

Replay::Replay(const Program& program, const Launcher& launcher, const Memory& memory, int device)
    : launcher_(launcher),
      buffers_(memory.buffers),
      graph_(device, [&] { launcher.enqueue(memory, nullptr); }) {
  for (const Launch& launch : program.launches) addresses_.push_back(launch.addresses());
}

void Replay::launch(const Memory& memory, Stream stream) {
  if (memory.buffers != buffers_) follow(memory);
  graph_.launch(stream);
}

void Replay::follow(const Memory& memory) {
  const auto has_moved = [&](const Address& at) { return buffers_[at.buffer] != memory.buffers[at.buffer]; };
  try {
    for (std::size_t index = 0; index < addresses_.size(); ++index) {
      if (std::ranges::any_of(addresses_[index], has_moved))
        graph_.update(index, launcher_.parameters(index, memory).node());
    }
  } catch (...) {
    // Some nodes have the new pointers and some the old, so the next run must set them all.
    std::ranges::fill(buffers_, nullptr);
    throw;
  }
  buffers_ = memory.buffers;
}

}  // namespace convolt
