#include "host/runtime/launcher.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "host/base/settings.hpp"
#include "host/runtime/compiler.hpp"
#include "host/runtime/kernel_graph.hpp"
#include "host/runtime/profiler.hpp"
#include "host/runtime/tensor_map.hpp"

namespace convolt {
namespace {

CUfunction load(const Kernel& kernel, const Binary& binary) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CONVOLT_CUDA(cuModuleLoadData, &module, binary.cubin.data());
  CONVOLT_CUDA(cuModuleGetFunction, &function, module, entry_name(kernel).c_str());
  CONVOLT_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
               kernel.shared_bytes);
  return function;
}

Pointers pointers_of(const Launch& launch, const Memory& memory) {
  const auto at = [&](const Address& address) {
    return address.buffer < 0 ? nullptr : memory.buffers[address.buffer] + address.bytes;
  };
  Pointers pointers{.w = at(launch.table), .workspace = at(launch.workspace), .counters = memory.counters};
  const char** operand = pointers.operands;
  const char** later_w = pointers.later_w;
  int outputs = 0;
  int weights = 0;
  for (std::size_t i = 0; i < launch.slots.size(); ++i) {
    const Role role = launch.region.slots[i].role;
    if (role == Role::output) (outputs++ == 0 ? pointers.y : pointers.later_y) = at(launch.slots[i]);
    if (role == Role::input) pointers.x = at(launch.slots[i]);
    if (role == Role::weights) (weights++ == 0 ? pointers.w : *later_w++) = at(launch.slots[i]);
    if (role == Role::operand) *operand++ = at(launch.slots[i]);
  }
  return pointers;
}

/// The bytes of `Jobs`, whose members all have whole words.
std::vector<char> jobs_of(const Launch& launch, const Memory& memory) {
  std::vector<char> bytes;
  for (const Launch& job : launch.jobs) {
    const Pointers pointers = pointers_of(job, memory);
    for (const std::vector<char>& member : {bytes_in(&pointers), bytes_in(&job.call.blocks), job.call.args})
      bytes.insert(bytes.end(), member.begin(), member.end());
  }
  bytes.resize(bytes.size() / launch.jobs.size() * launch.call.kernel.jobs);
  return bytes;
}

}  // namespace

void Memory::place_arena(const Program& program, char* arena) {
  buffers.resize(program.buffers.size());
  for (std::size_t id = 0; id < buffers.size(); ++id) {
    if (program.buffers[id].kind == Buffer::Kind::arena) buffers[id] = arena + program.buffers[id].offset;
  }
}

std::vector<CUfunction> load_kernels(std::span<const Kernel> kernels, int device) {
  static std::mutex mutex;
  static std::map<int, std::map<Kernel, CUfunction>> all;
  std::unique_lock lock(mutex);
  std::map<Kernel, CUfunction>& loaded = all[device];
  std::vector<Kernel> missing;
  for (const Kernel& kernel : kernels) {
    if (!loaded.contains(kernel)) missing.push_back(kernel);
  }
  if (!missing.empty()) {
    // Threads whose kernels are there need not wait for the compiler.
    lock.unlock();
    const std::vector<Binary> binaries = compile(missing, device_facts(device).arch);
    const SetupScope scope(device);
    lock.lock();
    for (std::size_t i = 0; i < missing.size(); ++i) {
      if (!loaded.contains(missing[i])) loaded.emplace(missing[i], load(missing[i], binaries[i]));
    }
  }
  std::vector<CUfunction> functions;
  functions.reserve(kernels.size());
  for (const Kernel& kernel : kernels) functions.push_back(loaded.at(kernel));
  return functions;
}

std::vector<Kernel> kernels_of(const Program& program) {
  std::vector<Kernel> kernels;
  for (const auto* launches : {&program.setup, &program.launches}) {
    for (const Launch& launch : *launches) kernels.push_back(launch.call.kernel);
  }
  return kernels;
}

LaunchParameters::LaunchParameters(const Launch& launch, CUfunction function, const Memory& memory)
    : layer_(launch.layer),
      call_(launch.call),
      function_(function),
      pointers_(pointers_of(launch, memory)),
      parameters_{&pointers_, const_cast<char*>(launch.call.args.data())} {
  if (!launch.jobs.empty()) {
    jobs_ = jobs_of(launch, memory);
    parameters_[0] = jobs_.data();
  }
  if (call_.maps.empty()) return;
  parameters_[1] = std::memcpy(mapped_args_.data(), call_.args.data(), call_.args.size());
  for (const MapRecipe& recipe : call_.maps)
    mapped_args_[recipe.offset / sizeof(CUtensorMap)] = encode_map(recipe, pointers_);
}

CUDA_KERNEL_NODE_PARAMS LaunchParameters::node() {
  return {.func = function_,
          .gridDimX = static_cast<unsigned>(call_.blocks),
          .gridDimY = static_cast<unsigned>(call_.blocks_y),
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(call_.kernel.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(call_.kernel.shared_bytes),
          .kernelParams = parameters_};
}

void LaunchParameters::launch(Stream stream, bool early) {
  const CUDA_KERNEL_NODE_PARAMS grid = node();
  if (KernelGraph* graph = KernelGraph::under_construction())
    return graph->append(grid, call_.kernel.cluster, early);
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{grid.gridDimX,  grid.gridDimY,  grid.gridDimZ,       grid.blockDimX,
                              grid.blockDimY, grid.blockDimZ, grid.sharedMemBytes, stream,
                              &overlap,       early ? 1U : 0U};
  const ProfilerRange range(layer_);
  CONVOLT_CUDA(cuLaunchKernelEx, &config, function_, parameters_, nullptr);
}

Launcher::Launcher(const Program& program, int device)
    : program_(&program),
      overlaps_(is_switched_on("CONVOLT_PDL") && program.device.arch >= 90),
      functions_(load_kernels(kernels_of(program), device)) {}

LaunchParameters Launcher::setup(std::size_t index, const Memory& memory) const {
  return {program_->setup[index], functions_[index], memory};
}

LaunchParameters Launcher::parameters(std::size_t index, const Memory& memory) const {
  return {program_->launches[index], functions_[program_->setup.size() + index], memory};
}

void Launcher::enqueue(std::size_t index, const Memory& memory, Stream stream) const {
  // What comes before the first launch is the caller's, and need not be a kernel.
  parameters(index, memory).launch(stream, index > 0 && overlaps_);
}

void Launcher::enqueue(const Memory& memory, Stream stream) const {
  for (std::size_t index = 0; index < program_->launches.size(); ++index) enqueue(index, memory, stream);
}

}  // namespace convolt
