// NVIDIA's libraries are opened when first needed, so that planning works without them.
#pragma once

#include <string>

namespace convolt {

/// A shared library that stays open for the life of the process.
class Library {
 public:
  /// Throws MachineError with `advice` if it cannot be opened.
  Library(const std::string& file, std::string advice);

  /// Throws MachineError if the library lacks it.
  void* symbol(const char* name) const;

 private:
  void* handle_;
  std::string advice_;
};

}  // namespace convolt

#define CONVOLT_STRING(text) #text

/// The function as its header declares it, looked up once. cuda.h renames functions with macros, and the
/// unversioned symbols are older ones, so the name is taken after expansion.
#define CONVOLT_SYMBOL(library, function)                                                    \
  [] {                                                                                       \
    static const auto found =                                                                \
        reinterpret_cast<decltype(&(function))>((library).symbol(CONVOLT_STRING(function))); \
    return found;                                                                            \
  }()
