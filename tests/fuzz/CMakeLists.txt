# A project of its own, since it needs Clang and only the readers. scripts/fuzz builds and runs it.
cmake_minimum_required(VERSION 3.24)
project(convolt_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(fmt 9 REQUIRED)

set(root ${PROJECT_SOURCE_DIR}/../..)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  ${root}/host/base/*.cpp ${root}/host/graph/*.cpp ${root}/host/summary/*.cpp
  ${root}/host/io/*.cpp ${root}/host/reference/*.cpp ${root}/host/import/*.cpp)
list(FILTER sources EXCLUDE REGEX "/image.cpp$")

add_executable(fuzz readers.cpp protobuf.cpp ${root}/host/compare/csv.cpp ${root}/host/compare/suite.cpp ${sources})
target_include_directories(fuzz PRIVATE ${root} ${root}/include)
target_link_libraries(fuzz PRIVATE fmt::fmt)
include(${root}/cmake/unity.cmake)
convolt_unit_for_each_folder(fuzz)
target_compile_definitions(fuzz PRIVATE _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -O0 -g1 ${sanitizers})
target_link_options(fuzz PRIVATE ${sanitizers})
