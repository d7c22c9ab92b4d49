cmake_minimum_required(VERSION 3.24)
project(convolt VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "Convolution and pooling kernels for GPU inference")

option(CONVOLT_DEVELOP "Build the tests, the simulated GPU and the benchmarks" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)
add_subdirectory(host)

if(CONVOLT_DEVELOP)
  enable_testing()
  add_subdirectory(tests)
endif()
