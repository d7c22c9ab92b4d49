#include "host/runtime/library.hpp"

#include <dlfcn.h>

#include "host/base/error.hpp"

namespace convolt {

Library::Library(const std::string& file, std::string advice)
    : handle_(dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)), advice_(std::move(advice)) {
  if (!handle_) throw machine_error("{} ({})", advice_, dlerror());
}

void* Library::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (!found) throw machine_error("{} (it has no {})", advice_, name);
  return found;
}

}  // namespace convolt
