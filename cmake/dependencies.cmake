# Each library comes from the system, else from a pinned release. Users of convolt see none of them.
include(FetchContent)
find_package(Threads REQUIRED)

# Defines `target` as a library of headers, from CMake package PACKAGE, or from wherever HEADER is, or from the
# folder INCLUDE of a GitHub repository at REVISION. The target is local, so it cannot clash with a parent's.
function(convolt_dependency name target)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "HEADER;GITHUB;REVISION;INCLUDE;DEFINE" PACKAGE)
  if(arg_PACKAGE AND NOT TARGET ${target} AND NOT CONVOLT_FETCH)
    find_package(${arg_PACKAGE} QUIET)
  endif()
  if(TARGET ${target})
    return()
  endif()
  if(arg_HEADER AND NOT CONVOLT_FETCH)
    find_path(convolt_found_folder ${arg_HEADER} NO_CACHE)
  endif()
  if(NOT convolt_found_folder)
    message(STATUS "convolt: fetching ${arg_GITHUB} at ${arg_REVISION}")
    # Naming a folder that does not exist keeps the library's own build out of ours.
    FetchContent_Declare(convolt_${name} URL https://github.com/${arg_GITHUB}/archive/${arg_REVISION}.tar.gz
      SOURCE_DIR ${PROJECT_BINARY_DIR}/fetched/${name} SOURCE_SUBDIR none DOWNLOAD_EXTRACT_TIMESTAMP OFF)
    FetchContent_MakeAvailable(convolt_${name})
    set(convolt_found_folder ${convolt_${name}_SOURCE_DIR}/${arg_INCLUDE})
  endif()
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${convolt_found_folder})
  target_compile_definitions(${target} INTERFACE ${arg_DEFINE})
endfunction()

convolt_dependency(fmt fmt::fmt PACKAGE fmt 9 GITHUB fmtlib/fmt REVISION 9.1.0 INCLUDE include DEFINE FMT_HEADER_ONLY)
convolt_dependency(json nlohmann_json::nlohmann_json PACKAGE nlohmann_json 3.11
  GITHUB nlohmann/json REVISION v3.11.2 INCLUDE include)
convolt_dependency(protozero convolt::protozero HEADER protozero/pbf_reader.hpp
  GITHUB mapbox/protozero REVISION v1.7.1 INCLUDE include)
convolt_dependency(xxhash convolt::xxhash HEADER xxhash.h GITHUB Cyan4973/xxHash REVISION v0.8.1 INCLUDE .)
convolt_dependency(stb convolt::stb HEADER stb/stb_image_resize.h
  GITHUB nothings/stb REVISION 8b5f1f37b5b75829fc72d38e7b5d4bcbf8a26d55 INCLUDE ..)
if(CONVOLT_CLI)
  convolt_dependency(cli11 CLI11::CLI11 PACKAGE CLI11 2.1 GITHUB CLIUtils/CLI11 REVISION v2.1.2 INCLUDE include)
endif()

# A static fmt, such as a parent project's, is seldom built to go into a shared library.
get_target_property(convolt_fmt_type fmt::fmt TYPE)
set(convolt_fmt $<IF:$<STREQUAL:${convolt_fmt_type},STATIC_LIBRARY>,fmt::fmt-header-only,fmt::fmt>)

# Puts a shared fmt beside what we install, so that an archive or a wheel works on a machine that has none.
function(convolt_install_fmt destination)
  if(convolt_fmt_type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:fmt::fmt> DESTINATION ${destination} RENAME $<TARGET_SONAME_FILE_NAME:fmt::fmt>)
  endif()
endfunction()
