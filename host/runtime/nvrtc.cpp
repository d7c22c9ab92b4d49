#include "host/runtime/nvrtc.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>

#include "host/base/error.hpp"
#include "host/runtime/library.hpp"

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
  std::uintmax_t bytes = 0;  ///< Of its file, since nvrtcVersion leaves the patch out.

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
      std::error_code ignored;
      bytes = std::filesystem::file_size(file.dli_fname, ignored);
    }
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded;
  return loaded;
}

void check_nvrtc(nvrtcResult result, const char* function) {
  if (result != NVRTC_SUCCESS)
    throw machine_error("{} failed with {}", function,
                        CONVOLT_SYMBOL(nvrtc().library, nvrtcGetErrorString)(result));
}

}  // namespace

std::string nvrtc_version() try { return nvrtc().version; } catch (const MachineError&) {
  return {};
}

std::string nvrtc_build() {
  return nvrtc_version().empty() ? "" : fmt::format("{} of {} bytes", nvrtc().version, nvrtc().bytes);
}

Binary run_nvrtc(const TranslationUnit& unit) {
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
    throw machine_error("a kernel does not compile with {}:\n{}{}", unit.options.front(), unit.text,
                        binary.log);
  CONVOLT_NVRTC(nvrtcGetCUBINSize, program, &size);
  binary.cubin.resize(size);
  CONVOLT_NVRTC(nvrtcGetCUBIN, program, binary.cubin.data());
  return binary;
}

}  // namespace convolt
