// Modules, functions and launches.
#include <algorithm>
#include <span>

#include "tests/sim/driver/driver.hpp"

namespace convolt::sim {

struct Module {
  Cubin cubin;
  Program program;
  Context* context;
  std::map<std::string, CUfunction> functions;
  bool loaded = true;
};

struct Function {
  std::shared_ptr<Module> module;
  const Kernel* kernel;
  u32 dynamic_shared_limit;
  bool allows_large_clusters = false;
};

namespace {

constexpr u32 default_shared_limit = 48 << 10, registers_per_multiprocessor = 65536;

struct Objects {
  Handles<CUmodule, Module> modules;
  Handles<CUfunction, Function> functions;
};

Objects& objects() {
  static auto* all = new Objects;
  return *all;
}

void check_target(const std::string& target) {
  const u32 built_for = std::stoi(target.substr(3)), device = driver().model.architecture;
  if (target.ends_with('a') ? built_for != device : built_for / 10 != device / 10 || built_for > device) {
    fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "a cubin for {} cannot run on sm_{}", target, device);
  }
}

Function& function_of(CUfunction handle) {
  Function& function = *objects().functions[handle];
  if (function.module->context != &current_context())
    fail(CUDA_ERROR_INVALID_HANDLE, "the function belongs to another context");
  return function;
}

/// Registers are handed to a warp in units of 256, from one of a multiprocessor's four quarters.
u32 warps_that_fit(const Kernel& kernel) {
  return registers_per_multiprocessor / 4 /
         round_up(std::max(kernel.registers_per_thread, 1U) * warp_size, 256) * 4;
}

u32 blocks_per_multiprocessor(const Kernel& kernel, u64 threads, u64 dynamic_shared) {
  const Model& model = driver().model;
  require(threads > 0, "the block is empty");
  const u64 warps = std::min(warps_that_fit(kernel), model.threads_per_multiprocessor / warp_size);
  const u64 shared = round_up(kernel.dynamic_shared_start + dynamic_shared, 128);
  return std::min({warps / (round_up(threads, warp_size) / warp_size),
                   (model.shared_per_block + shared_start) / shared, u64{32}});
}

Launch checked_launch(const CUlaunchConfig& config, const Function& function) {
  const Kernel& kernel = *function.kernel;
  Launch launch{&kernel,
                &function.module->cubin,
                {config.gridDimX, config.gridDimY, config.gridDimZ},
                {config.blockDimX, config.blockDimY, config.blockDimZ},
                kernel.required_cluster.value_or(Dim3{1, 1, 1}),
                config.sharedMemBytes};
  launch.device = current_context().device;
  launch.architecture = driver().model.architecture;
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs))
    apply_attribute(attribute, launch);

  check_launch(launch, function);
  return launch;
}

void run_and_count(Launch launch) {
  static u64 chains = 0;
  std::unique_lock lock(driver().mutex);
  launch.chain = chains += launch.overlaps_predecessor && chains > 0 ? 0 : 1;
  const RunOptions options = driver().options;
  driver().driver_counters.dependent_launches += launch.overlaps_predecessor;
  lock.unlock();
  using Fields = std::array<u64, sizeof(Counters) / sizeof(u64)>;
  auto totals = std::bit_cast<Fields>(run_grid(launch, options));
  lock.lock();
  std::ranges::transform(totals, std::bit_cast<Fields>(driver().counters), totals.begin(), std::plus{});
  driver().counters = std::bit_cast<Counters>(totals);
}

bool is_named_by(const char* variable, const Kernel& kernel) {
  const char* name = std::getenv(variable);
  return name && kernel.name == name;
}

/// For rehearsing what survives a kernel that goes wrong.
void misbehave_if_asked(const Kernel& kernel) {
  expect(!is_named_by("CONVOLT_SIM_FAULT", kernel), "CONVOLT_SIM_FAULT names this kernel");
  while (is_named_by("CONVOLT_SIM_HANG", kernel)) std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace

void apply_attribute(const CUlaunchAttribute& attribute, Launch& launch) {
  const CUlaunchAttributeValue& value = attribute.value;
  if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
    launch.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
  } else if (attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
    launch.overlaps_predecessor = value.programmaticStreamSerializationAllowed != 0;
  } else if (attribute.id != CU_LAUNCH_ATTRIBUTE_IGNORE) {
    fail(CUDA_ERROR_NOT_SUPPORTED, "launch attribute {} is not simulated", static_cast<int>(attribute.id));
  }
}

void check_launch(const Launch& launch, const Function& function) {
  const Kernel& kernel = *function.kernel;
  const Dim3 &grid = launch.grid, &block = launch.block, &cluster = launch.cluster;
  require(volume(grid) > 0 && grid[0] <= 0x7fffffff && grid[1] <= 65535 && grid[2] <= 65535,
          "a grid of {} x {} x {} is empty or too large", grid[0], grid[1], grid[2]);
  require(volume(block) > 0 && volume(block) <= kernel.max_threads && block[2] <= 64 &&
              block == kernel.required_block.value_or(block),
          "{} cannot run with a block of {} x {} x {}", kernel.name, block[0], block[1], block[2]);
  if (volume(block) > warps_that_fit(kernel) * warp_size) {
    fail(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "{} threads of {} registers do not fit", volume(block),
         kernel.registers_per_thread);
  }
  require(
      launch.dynamic_shared_bytes <= function.dynamic_shared_limit,
      "{} bytes of dynamic shared memory exceed the function's limit of {}; raise it with cuFuncSetAttribute",
      launch.dynamic_shared_bytes, function.dynamic_shared_limit);
  if (launch.architecture < 90 && (volume(cluster) != 1 || launch.overlaps_predecessor)) {
    fail(CUDA_ERROR_NOT_SUPPORTED, "clusters and dependent launches need sm_90");
  }
  if (volume(cluster) == 0 || volume(cluster) > (function.allows_large_clusters ? 16 : 8) ||
      grid[0] % cluster[0] || grid[1] % cluster[1] || grid[2] % cluster[2] ||
      cluster != kernel.required_cluster.value_or(cluster)) {
    fail(CUDA_ERROR_INVALID_CLUSTER_SIZE,
         "a cluster of {} x {} x {} is too large, does not divide the grid or is not the kernel's",
         cluster[0], cluster[1], cluster[2]);
  }
  const auto waits = [](const Statement& s) { return s.opcode == "griddepcontrol" && s.has("wait"); };
  require(!launch.overlaps_predecessor || std::ranges::any_of(kernel.statements, waits),
          "{} has no griddepcontrol.wait, so it must not overlap the launch before it", kernel.name);
}

Node kernel_node(const CUlaunchConfig& config, CUfunction handle, void** arguments, void** extra) {
  const Function& function = function_of(handle);
  Launch launch = checked_launch(config, function);
  if (extra) fail(CUDA_ERROR_NOT_SUPPORTED, "`extra` is not simulated");
  launch.parameters.resize(function.kernel->parameter_bytes);
  for (const auto& [offset, size] : function.kernel->parameters)
    std::memcpy(&launch.parameters[offset], out(arguments++), size);
  return {CU_GRAPH_NODE_TYPE_KERNEL, {}, objects().functions[handle], std::move(launch)};
}

void run(const Node& node) {
  if (!node.function) return node.run();
  expect(node.function->module->loaded, "the kernel's module has been unloaded");
  misbehave_if_asked(*node.function->kernel);
  run_and_count(node.launch);
}

}  // namespace convolt::sim

using namespace convolt::sim;

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return call(__func__, [&] {
    Context& context = current_context();
    const auto module =
        std::make_shared<Module>(Module{Cubin(&out(static_cast<const char*>(image))), {}, &context});
    module->program = parse_ptx(module->cubin.ptx(), context.device);
    check_target(module->program.target);
    for (Kernel& kernel : module->program.kernels) {
      decode(kernel);
      kernel.registers_per_thread = module->cubin.registers_per_thread(kernel.name);
    }
    out(handle) = objects().modules.add(module);
    for (const auto& variable : module->program.variables) map_memory(variable);
    for (const Kernel& kernel : module->program.kernels) {
      const u32 limit = default_shared_limit - std::min(kernel.static_shared_bytes, default_shared_limit);
      module->functions[kernel.name] =
          objects().functions.add(std::make_shared<Function>(Function{module, &kernel, limit}));
    }
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, [&] {
    Module& module = *objects().modules[handle];
    if (module.context != &current_context())
      fail(CUDA_ERROR_INVALID_HANDLE, "the module belongs to another context");
    for (const auto& variable : module.program.variables) unmap_memory(*variable);
    for (const auto& [name, function] : module.functions) objects().functions.remove(function);
    module.loaded = false;
    objects().modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call(__func__, [&] {
    const auto& functions = objects().modules[handle]->functions;
    if (!functions.contains(&out(name))) fail(CUDA_ERROR_NOT_FOUND, "the module has no kernel {}", name);
    out(function) = functions.at(name);
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    Function& function = function_of(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      const s64 room =
          s64{driver().model.shared_per_block} + shared_start - function.kernel->dynamic_shared_start;
      require(value >= 0 && value <= room,
              "{} bytes of dynamic shared memory exceed the {} that the device has left", value, room);
      function.dynamic_shared_limit = value;
    } else if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
      function.allows_large_clusters = value != 0;
    } else {
      require(attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, "attribute {} cannot be set",
              static_cast<int>(attribute));
    }
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return call(__func__, [&] {
    const Function& function = function_of(handle);
    const Kernel& kernel = *function.kernel;
    const std::map<CUfunction_attribute, u32> values = {
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
         std::min(kernel.max_threads, warps_that_fit(kernel) * warp_size)},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.static_shared_bytes},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel.local_bytes},
        {CU_FUNC_ATTRIBUTE_NUM_REGS, kernel.registers_per_thread},
        {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function.dynamic_shared_limit}};
    require(values.contains(attribute), "attribute {} is not simulated", static_cast<int>(attribute));
    out(value) = static_cast<int>(values.at(attribute));
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared) {
  return call(__func__, [&] {
    out(blocks) = static_cast<int>(blocks_per_multiprocessor(*function_of(function).kernel, threads, shared));
  });
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  return call(__func__, [&] {
    const Launch launch = checked_launch(out(config), function_of(function));
    const u32 each =
        blocks_per_multiprocessor(*launch.kernel, volume(launch.block), launch.dynamic_shared_bytes);
    // A cluster stays within one group of multiprocessors; here they have 16 or 18, as an H100's mostly do.
    const u32 pairs = driver().model.multiprocessors / 2, groups = pairs / 8;
    out(clusters) = 0;
    for (u32 group = 0; group < groups; ++group)
      *clusters += static_cast<int>((pairs + group) / groups * 2 * each / volume(launch.cluster));
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** arguments, void** extra) {
  return call("cuLaunchKernel",
              [&] { enqueue(out(config).hStream, kernel_node(*config, handle, arguments, extra)); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  const CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream};
  return cuLaunchKernelEx(&config, function, arguments, extra);
}
