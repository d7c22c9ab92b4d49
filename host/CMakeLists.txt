# The library's insides. The command line, the tests and the benchmarks link them directly.
file(GLOB core_sources CONFIGURE_DEPENDS
  shape/*.cpp io/*.cpp reference/*.cpp import/*.cpp import/*/*.cpp families/*.cpp plan/*.cpp runtime/*.cpp)
add_library(convolt_core STATIC ${core_sources})
target_include_directories(convolt_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(convolt_core
  PUBLIC fmt::fmt convolt_cuda_headers Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json)

# At -O2, GCC does not vectorise a loop whose length it does not know.
set_source_files_properties(io/half.cpp io/scalar.cpp io/strided.cpp reference/map.cpp PROPERTIES COMPILE_OPTIONS -O3)
