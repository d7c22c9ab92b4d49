#pragma once

/// Lets the host print a config as the initialiser that NVRTC compiles. Name every field, in order:
/// leaving one out does not compile.
#ifdef __CUDACC__
#define CONVOLT_FIELDS(...)
#else
#define CONVOLT_FIELDS(...)                  \
  template <class Visitor>                   \
  void visit_fields(Visitor&& visit) const { \
    const auto& [__VA_ARGS__] = *this;       \
    visit(#__VA_ARGS__, __VA_ARGS__);        \
  }
#endif

// A config has no default member initialisers, since what its text leaves out must be zero.

namespace convolt {

/// How a config's text gives a value of any enum.
struct Number {
  int value;

  template <class Enum>
  constexpr operator Enum() const {
    return static_cast<Enum>(value);
  }
};

}  // namespace convolt
