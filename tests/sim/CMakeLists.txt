# The simulated GPU: a stand-in for the CUDA driver. See docs/simulator.md.
file(GLOB sources CONFIGURE_DEPENDS driver/*.cpp instructions/*.cpp machine/*.cpp ptx/*.cpp)
add_library(convolt_sim SHARED ${sources})
convolt_unit_for_each_folder(convolt_sim)
set_target_properties(convolt_sim PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
target_include_directories(convolt_sim PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(convolt_sim PRIVATE convolt_cuda_headers fmt::fmt Threads::Threads)
target_link_options(convolt_sim PRIVATE -Wl,-Bsymbolic)

# Its loops over 32 lanes need the host's widest vectors, and each float operation must round on its own.
target_compile_options(convolt_sim PRIVATE
  -march=native -ftree-vectorize -ffp-contract=off -fno-math-errno -fno-trapping-math -Wno-psabi)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(convolt_sim PRIVATE -mprefer-vector-width=512)
endif()

# The linker takes the first definition of a function, and so idle.cpp's.
add_library(convolt_idle SHARED EXCLUDE_FROM_ALL idle.cpp)
set_target_properties(convolt_idle PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/idle)
target_link_libraries(convolt_idle PRIVATE $<TARGET_OBJECTS:convolt_sim> convolt_cuda_headers fmt::fmt Threads::Threads)
target_link_options(convolt_idle PRIVATE -Wl,-Bsymbolic,--allow-multiple-definition)
add_dependencies(convolt_idle convolt_sim)

add_subdirectory(tests)
