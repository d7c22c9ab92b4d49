find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(convolt_bench ${sources})
convolt_unit_for_each_folder(convolt_bench)
target_link_libraries(convolt_bench PRIVATE convolt_compare benchmark::benchmark)
