find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(convolt_bench ${sources})
target_link_libraries(convolt_bench PRIVATE convolt_compare benchmark::benchmark)
