#include "host/runtime/compiler.hpp"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <future>
#include <map>
#include <thread>

#include "host/base/error.hpp"
#include "host/base/settings.hpp"
#include "host/runtime/cache.hpp"
#include "host/runtime/nvrtc.hpp"

namespace convolt {
namespace {

void add_headers_of(std::string_view text, std::vector<KernelSource>& headers) {
  const std::span<const KernelSource> files = kernel_sources().files;
  constexpr std::string_view directive = "#include \"";
  for (auto at = text.find(directive); at != std::string_view::npos; at = text.find(directive)) {
    text.remove_prefix(at + directive.size());
    const auto named = [path = text.substr(0, text.find('"'))](const KernelSource& source) {
      return source.path == path;
    };
    const auto source = std::ranges::find_if(files, named);
    if (source == files.end() || std::ranges::any_of(headers, named)) continue;
    headers.push_back(*source);
    add_headers_of(source->text, headers);
  }
}

/// The entry point's parameters and body.
std::string entry_of(const Kernel& kernel) {
  if (kernel.jobs == 0) {
    return fmt::format(R"((const __grid_constant__ Pointers pointers, const __grid_constant__ {1}Args args) {{
  convolt::{0}<instance>(pointers, args);
}})",
                       kernel.name, kernel.type);
  }
  return fmt::format(R"((const __grid_constant__ Jobs<{1}Args, {2}> jobs) {{
  const auto& job = jobs.at[blockIdx.y];
  if (blockIdx.x < job.blocks) convolt::{0}<instance>(job.pointers, job.args);
}})",
                     kernel.name, kernel.type, kernel.jobs);
}

TranslationUnit unit_of(const Kernel& kernel, int arch) {
  TranslationUnit unit{
      fmt::format(R"(#include "cuda/kernels/{0}/kernel.cuh"
using namespace convolt;
constexpr {1}Config instance{2};
extern "C" __global__ void __launch_bounds__({3}, {4}){6}
{5}{7}
)",
                  kernel.name, kernel.type, kernel.config, kernel.threads, kernel.min_blocks,
                  entry_name(kernel),
                  kernel.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel.cluster) : "",
                  entry_of(kernel)),
      // Only the `a` target has wgmma.
      {fmt::format("-arch=sm_{}{}", arch, arch == 90 ? "a" : ""), "-std=c++20", "-default-device",
       "--minimal", "--no-cache", "--ptxas-options=-v"}};
  // Line information leaves the machine code as it is. Profilers and the simulator read it.
  if (is_switched_on("CONVOLT_LINEINFO")) unit.options.emplace_back("-lineinfo");
  add_headers_of(unit.text, unit.headers);
  return unit;
}

std::string key_of(const TranslationUnit& unit) {
  std::string key = unit.text;
  for (const std::string& option : unit.options) key += option;
  for (const KernelSource& header : unit.headers) key += digest(header.text);
  return key;
}

// Each NVRTC has entries of its own. The bare key names the last one to write, for machines that have none.
std::optional<Binary> cached(const TranslationUnit& unit, const std::string& build) {
  const std::string key = key_of(unit);
  const std::optional<std::string> writer = build.empty() ? cache_read(CacheSection::kernels, key) : build;
  const std::optional<std::string> stored =
      writer ? cache_read(CacheSection::kernels, key + *writer) : std::nullopt;
  if (!stored) return std::nullopt;
  const std::size_t end = stored->find('\0');
  return Binary{stored->substr(end + 1), stored->substr(0, end)};
}

void store(const TranslationUnit& unit, const std::string& build, const Binary& binary) {
  const std::string key = key_of(unit);
  if (cache_write(CacheSection::kernels, key + build, binary.log + '\0' + binary.cubin))
    cache_write(CacheSection::kernels, key, build);
}

/// The number that stands just before `unit` in a log.
int figure(std::string_view log, std::string_view unit) {
  const std::size_t end = log.find(unit);
  if (end == std::string_view::npos) throw machine_error("ptxas did not report '{}':\n{}", unit, log);
  int value = 0;
  std::from_chars(log.data() + log.rfind(' ', end - 1) + 1, log.data() + end, value);
  return value;
}

/// `setmaxnreg` waits until the block's pool has the registers that it asks for, which would be for ever.
void require_registers(const Kernel& kernel, const Binary& binary) {
  if (kernel.registers == 0 || round_up(binary.registers(), 8) == kernel.registers) return;
  throw machine_error(
      "{} gave a {} kernel {} registers a thread, and it needs {}; set CONVOLT_SKIP_FAMILIES={}",
      binary.log.substr(0, binary.log.find('\n')), kernel.name, binary.registers(), kernel.registers,
      kernel.name);
}

/// `min_blocks` comes from a model of the registers. Where that proves too low, spilling would cost more than
/// a block less on each multiprocessor.
Binary compile_without_spills(Kernel kernel, int arch) {
  for (;; kernel.min_blocks = kernel.min_blocks * 7 / 8) {
    Binary binary = run_nvrtc(unit_of(kernel, arch));
    if (figure(binary.log, " bytes spill stores") == 0 || kernel.min_blocks == 1 || kernel.registers != 0)
      return binary;
  }
}

}  // namespace

int Binary::registers() const { return figure(log, " registers, used"); }
int Binary::spill_bytes() const {
  return std::max(figure(log, " bytes stack frame"), figure(log, " bytes spill stores"));
}

std::string entry_name(const Kernel& kernel) { return "convolt_" + kernel.name; }

std::vector<Binary> compile(std::span<const Kernel> kernels, int arch) {
  std::map<Kernel, Binary> binaries;
  std::vector<std::pair<const Kernel, Binary>*> missing;
  const std::string build = nvrtc_build();
  for (const Kernel& kernel : kernels) {
    const auto [entry, is_new] = binaries.try_emplace(kernel);
    if (!is_new) continue;
    if (std::optional<Binary> stored = cached(unit_of(kernel, arch), build)) {
      entry->second = std::move(*stored);
    } else {
      missing.push_back(&*entry);
    }
  }

  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < missing.size(); i = next++) {
      auto& [kernel, binary] = *missing[i];
      binary = compile_without_spills(kernel, arch);
      store(unit_of(kernel, arch), build, binary);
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
  for (const Kernel& kernel : kernels) require_registers(kernel, result.emplace_back(binaries.at(kernel)));
  return result;
}

}  // namespace convolt
