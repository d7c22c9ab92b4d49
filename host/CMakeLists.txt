# The library's insides. The command line, the tests and the benchmarks link them directly.
file(GLOB core_sources CONFIGURE_DEPENDS
  shape/*.cpp io/*.cpp reference/*.cpp import/*.cpp import/*/*.cpp families/*.cpp plan/*.cpp runtime/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ../cuda/*.cuh ../cuda/*.hpp)
set(embedder ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake)
add_custom_command(OUTPUT kernel_sources.cpp DEPENDS ${kernel_sources} ${embedder} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=kernel_sources.cpp -P ${embedder})

add_library(convolt_core STATIC ${core_sources} kernel_sources.cpp)
target_include_directories(convolt_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(convolt_core
  PUBLIC fmt::fmt convolt_cuda_headers Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json)

# At -O2, GCC does not vectorise a loop whose length it does not know.
set_source_files_properties(io/half.cpp io/scalar.cpp io/strided.cpp reference/map.cpp PROPERTIES COMPILE_OPTIONS -O3)

add_subdirectory(compare)
add_subdirectory(cli)
