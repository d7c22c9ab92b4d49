# The simulator's own tests link to it and to NVRTC directly, and use nothing of the library but cuda/ptx.
set(nvrtc_hints ${CONVOLT_CUDA_INCLUDE}/../lib ${CONVOLT_CUDA_INCLUDE}/../lib64)
find_library(CONVOLT_NVRTC NAMES libnvrtc.so.13 nvrtc HINTS ${nvrtc_hints} REQUIRED)
find_library(CONVOLT_NVRTC_BUILTINS NAMES libnvrtc-builtins.so.13.0 nvrtc-builtins HINTS ${nvrtc_hints} REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_sim ${sources})
convolt_unit_for_each_folder(test_sim)
target_include_directories(test_sim PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_sim PRIVATE
  CONVOLT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(test_sim PRIVATE -O1)
# NVRTC finds its builtins only if they are loaded already.
target_link_options(test_sim PRIVATE -Wl,--no-as-needed)
target_link_libraries(test_sim PRIVATE
  convolt_sim convolt_cuda_headers fmt::fmt GTest::gtest_main ${CONVOLT_NVRTC} ${CONVOLT_NVRTC_BUILTINS})
add_test(NAME sim COMMAND test_sim --gtest_brief=1)

# The driver reads its settings once, so each takes a process.
foreach(architecture 80 120)
  add_test(NAME sim_${architecture} COMMAND test_sim --gtest_brief=1 --gtest_filter=AnyArchitecture.*)
  set_tests_properties(sim_${architecture} PROPERTIES ENVIRONMENT CONVOLT_SIM_ARCH=${architecture})
endforeach()
foreach(architecture 80 86)
  add_test(NAME sim_recorded_${architecture} COMMAND test_sim --gtest_brief=1 --gtest_filter=*Recorded*)
  set_tests_properties(sim_recorded_${architecture} PROPERTIES ENVIRONMENT CONVOLT_SIM_ARCH=${architecture})
endforeach()
add_test(NAME sim_settings COMMAND test_sim --gtest_brief=1 --gtest_filter=Machine.SettingsTakeEffect)
set_tests_properties(sim_settings PROPERTIES ENVIRONMENT
  "CONVOLT_SIM_DEVICES=2;CONVOLT_SIM_MEMORY=1048576;CONVOLT_SIM_DRIVER_VERSION=12040")

# Python cannot load a sanitised library. The test is skipped until scripts/test has made the environment.
if(NOT CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize)
  add_test(NAME sim_triton COMMAND sh -c [[test -x "$0" || { echo "no $0"; exit 77; }; exec "$0" "$@"]]
    ${PROJECT_SOURCE_DIR}/.deps/venv/bin/python -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(sim_triton PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT_MODIFICATION
    "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim;TRITON_CACHE_DIR=set:${CMAKE_CURRENT_BINARY_DIR}/triton")
endif()
