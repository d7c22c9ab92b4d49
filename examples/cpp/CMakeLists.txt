cmake_minimum_required(VERSION 3.24)
project(convolt_examples LANGUAGES CXX)

find_package(convolt 0.1 REQUIRED)

add_executable(exact_buffers exact_buffers.cpp)
target_link_libraries(exact_buffers PRIVATE convolt::convolt)

# These two make their own memory and streams, so they need CUDA's driver API. convolt itself does not.
find_path(CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include REQUIRED)
find_library(CUDA_DRIVER NAMES libcuda.so.1 cuda HINTS ${CUDA_INCLUDE}/../lib64/stubs REQUIRED)
foreach(example own_buffers two_streams)
  add_executable(${example} ${example}.cpp)
  target_include_directories(${example} PRIVATE ${CUDA_INCLUDE})
  target_link_libraries(${example} PRIVATE convolt::convolt ${CUDA_DRIVER})
endforeach()
