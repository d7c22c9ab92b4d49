# The library's insides. The command line, the tests and the benchmarks link them directly.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS
  base/*.cpp graph/*.cpp summary/*.cpp io/*.cpp reference/*.cpp import/*.cpp cost/*.cpp families/*.cpp plan/*.cpp
  runtime/*.cpp tune/*.cpp engine/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ../cuda/*.cuh ../cuda/*.hpp)
set(embedder ${PROJECT_SOURCE_DIR}/cmake/embed_sources.cmake)
add_custom_command(OUTPUT kernel_sources.cpp DEPENDS ${kernel_sources} ${embedder} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=kernel_sources.cpp -P ${embedder})

add_library(convolt_core STATIC ${core_sources} kernel_sources.cpp)
convolt_unit_for_each_folder(convolt_core)
target_include_directories(convolt_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(convolt_core
  PUBLIC ${convolt_fmt} convolt_cuda_headers Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE nlohmann_json::nlohmann_json convolt::protozero convolt::stb convolt::xxhash)

# At -O2, GCC does not vectorise a loop whose length it does not know.
set_source_files_properties(io/half.cpp io/scalar.cpp io/strided.cpp reference/map.cpp PROPERTIES COMPILE_OPTIONS -O3)

# The library as users get it: the same objects, with only the API in sight.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
add_library(convolt_shared SHARED $<TARGET_OBJECTS:convolt_core>)
add_library(convolt::convolt ALIAS convolt_shared)
set_target_properties(convolt_shared PROPERTIES OUTPUT_NAME convolt EXPORT_NAME convolt LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_compile_features(convolt_shared INTERFACE cxx_std_20)
target_include_directories(convolt_shared SYSTEM INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(convolt_shared PRIVATE ${convolt_fmt} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(convolt_shared PRIVATE LINKER:--version-script=${exports})

if(CONVOLT_CLI)
  add_subdirectory(compare)
  add_subdirectory(cli)
endif()
