# The Python package: for a wheel under scikit-build-core, and else importable from BUILD/python for the tests.
if(NOT SKBUILD)
  # Globbing makes CMake run again when scripts/test installs nanobind. Python cannot load sanitised code.
  set(venv ${PROJECT_SOURCE_DIR}/.deps/venv)
  file(GLOB nanobind_ROOT CONFIGURE_DEPENDS ${venv}/lib/python3*/site-packages/nanobind/cmake)
  if(NOT nanobind_ROOT OR CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize)
    return()
  endif()
  set(Python_EXECUTABLE ${venv}/bin/python)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(convolt_python NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(convolt_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY convolt)
target_link_libraries(convolt_python PRIVATE convolt_core)
target_link_options(convolt_python PRIVATE LINKER:--exclude-libs,ALL)
set_source_files_properties(native/module.cpp PROPERTIES COMPILE_DEFINITIONS CONVOLT_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  # pip puts NVIDIA's wheels beside ours, and dlopen looks along its caller's run path.
  set_target_properties(convolt_python convolt_cli PROPERTIES
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cudnn/lib")
  install(TARGETS convolt_python convolt_cli DESTINATION convolt)
  convolt_install_fmt(convolt)
else()
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} convolt/*.py convolt/torch)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/convolt)
  foreach(entry ${entries})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${CMAKE_CURRENT_BINARY_DIR}/${entry} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/convolt ${CMAKE_CURRENT_BINARY_DIR}/convolt/convolt SYMBOLIC)
endif()
