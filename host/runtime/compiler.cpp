#include "host/runtime/compiler.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <future>
#include <map>
#include <thread>

#include "host/runtime/cache.hpp"
#include "host/runtime/library.hpp"
#include "host/runtime/sources.hpp"
#include "host/shape/error.hpp"

#define CONVOLT_NVRTC(function, ...) \
  check_nvrtc(CONVOLT_SYMBOL(nvrtc().library, function)(__VA_ARGS__), #function)

namespace convolt {
namespace {

struct Nvrtc {
  Library library{
      "libnvrtc.so.13",
      "a kernel is not in the cache, and compiling it needs NVRTC 13: install the CUDA toolkit or the "
      "nvidia-cuda-nvrtc wheel, and put its lib folder on LD_LIBRARY_PATH"};
  std::string version;

  Nvrtc() {
    int major = 0;
    int minor = 0;
    void* function = library.symbol("nvrtcVersion");
    reinterpret_cast<decltype(&nvrtcVersion)>(function)(&major, &minor);
    version = fmt::format("{}.{}", major, minor);
    // NVRTC opens its built-ins by name, and does not look beside itself.
    if (Dl_info file{}; dladdr(function, &file) != 0) {
      dlopen(
          std::filesystem::path(file.dli_fname).replace_filename("libnvrtc-builtins.so." + version).c_str(),
          RTLD_NOW | RTLD_LOCAL);
    }
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

void check_nvrtc(nvrtcResult result, const char* function) {
  if (result != NVRTC_SUCCESS)
    lack("{} failed with {}", function, CONVOLT_SYMBOL(nvrtc().library, nvrtcGetErrorString)(result));
}

/// All that shapes a binary.
struct Unit {
  std::string text;
  std::vector<std::string> options;
  std::vector<KernelSource> headers;

  std::string key() const {
    std::string key = text;
    for (const std::string& option : options) key += option;
    for (const KernelSource& header : headers) key += digest(header.text);
    return key;
  }
};

void add_headers_of(std::string_view text, std::vector<KernelSource>& headers) {
  constexpr std::string_view directive = "#include \"";
  for (auto at = text.find(directive); at != std::string_view::npos; at = text.find(directive)) {
    text.remove_prefix(at + directive.size());
    const auto named = [path = text.substr(0, text.find('"'))](const KernelSource& source) {
      return source.path == path;
    };
    const auto source = std::ranges::find_if(kernel_sources(), named);
    if (source == kernel_sources().end() || std::ranges::any_of(headers, named)) continue;
    headers.push_back(*source);
    add_headers_of(source->text, headers);
  }
}

Unit unit_of(const Kernel& kernel, int arch) {
  Unit unit{fmt::format(R"(#include "cuda/kernels/{0}.cuh"
using namespace convolt;
extern "C" __global__ void __launch_bounds__({3}, {4}){6}
{5}(const __grid_constant__ Pointers pointers, const __grid_constant__ {1}Args args) {{
  convolt::{0}<{1}Config{2}>(pointers, args);
}}
)",
                        kernel.name, kernel.type, kernel.config, kernel.threads, kernel.min_blocks,
                        entry_name(kernel),
                        kernel.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel.cluster) : ""),
            // Only the `a` target has wgmma. Line information leaves the machine code as it is.
            {fmt::format("-arch=sm_{}{}", arch, arch == 90 ? "a" : ""), "-std=c++20", "-default-device",
             "--minimal", "-lineinfo", "--no-cache", "--ptxas-options=-v"}};
  add_headers_of(unit.text, unit.headers);
  return unit;
}

Binary run_nvrtc(const Unit& unit) {
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const KernelSource& header : unit.headers) {
    paths.push_back(header.path);
    texts.push_back(header.text);
  }
  std::vector<const char*> options(unit.options.size());
  std::ranges::transform(unit.options, options.begin(), &std::string::c_str);

  nvrtcProgram program = nullptr;
  CONVOLT_NVRTC(nvrtcCreateProgram, &program, unit.text.c_str(), "instance.cu",
                static_cast<int>(paths.size()), texts.data(), paths.data());
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(
      &program, CONVOLT_SYMBOL(nvrtc().library, nvrtcDestroyProgram));
  const nvrtcResult result = CONVOLT_SYMBOL(nvrtc().library, nvrtcCompileProgram)(
      program, static_cast<int>(options.size()), options.data());

  std::size_t size = 0;
  CONVOLT_NVRTC(nvrtcGetProgramLogSize, program, &size);
  std::string log(size, '\0');
  CONVOLT_NVRTC(nvrtcGetProgramLog, program, log.data());
  Binary binary{.log = fmt::format("NVRTC {}\n{}", nvrtc().version, log.c_str())};
  if (result != NVRTC_SUCCESS)
    lack("a kernel does not compile with {}:\n{}{}", unit.options.front(), unit.text, binary.log);
  CONVOLT_NVRTC(nvrtcGetCUBINSize, program, &size);
  binary.cubin.resize(size);
  CONVOLT_NVRTC(nvrtcGetCUBIN, program, binary.cubin.data());
  return binary;
}

/// The number that stands just before `unit` in a log.
int figure(std::string_view log, std::string_view unit) {
  const std::size_t end = log.find(unit);
  if (end == std::string_view::npos) lack("ptxas did not report '{}':\n{}", unit, log);
  int value = 0;
  std::from_chars(log.data() + log.rfind(' ', end - 1) + 1, log.data() + end, value);
  return value;
}

}  // namespace

int Binary::registers() const { return figure(log, " registers, used"); }
int Binary::spill_bytes() const {
  return std::max(figure(log, " bytes stack frame"), figure(log, " bytes spill stores"));
}

std::string entry_name(const Kernel& kernel) { return "convolt_" + kernel.name; }

std::vector<Binary> compile(std::span<const Kernel> kernels, int arch) {
  std::map<Kernel, Binary> binaries;
  std::vector<std::pair<Unit, Binary*>> missing;
  for (const Kernel& kernel : kernels) {
    const auto [entry, is_new] = binaries.try_emplace(kernel);
    if (!is_new) continue;
    Unit unit = unit_of(kernel, arch);
    if (const std::optional<std::string> stored = cache_read(Shelf::kernels, unit.key())) {
      const std::size_t end = stored->find('\0');
      entry->second = {stored->substr(end + 1), stored->substr(0, end)};
    } else {
      missing.emplace_back(std::move(unit), &entry->second);
    }
  }

  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < missing.size(); i = next++) {
      const auto& [unit, binary] = missing[i];
      *binary = run_nvrtc(unit);
      cache_write(Shelf::kernels, unit.key(), binary->log + '\0' + binary->cubin);
    }
  };
  std::vector<std::future<void>> workers;
  while (workers.size() <
         std::min<std::size_t>(missing.size(), std::max(1U, std::thread::hardware_concurrency()))) {
    workers.push_back(std::async(std::launch::async, work));
  }
  for (std::future<void>& worker : workers) worker.get();
  if (!missing.empty()) trim_cache();

  std::vector<Binary> result;
  result.reserve(kernels.size());
  for (const Kernel& kernel : kernels) result.push_back(binaries.at(kernel));
  return result;
}

}  // namespace convolt
