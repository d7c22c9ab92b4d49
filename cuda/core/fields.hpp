// What lets the host print a config as the initialiser that NVRTC compiles. A config has no default member
// initialisers, since what its text leaves out must be zero.
#pragma once

/// Name every field, in order: leaving one out does not compile.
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

/// Declares `enum class Name`, whose values then print by name.
#define CONVOLT_ENUM(Name, ...)    \
  enum class Name { __VA_ARGS__ }; \
  constexpr const char* spelling_of(Name) { return #Name ", " #__VA_ARGS__; }
