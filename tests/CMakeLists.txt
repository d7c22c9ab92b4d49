find_package(GTest REQUIRED)

add_subdirectory(sim)
add_subdirectory(python)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(convolt_test_support STATIC ${support_sources})
convolt_unit_for_each_folder(convolt_test_support)
target_link_libraries(convolt_test_support PUBLIC convolt_compare GTest::gtest_main)
target_compile_definitions(convolt_test_support PRIVATE CONVOLT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

function(add_simulated_test name program)
  add_test(NAME ${name} COMMAND ${program} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION
    "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim;CONVOLT_CACHE_DIR=set:${PROJECT_BINARY_DIR}/cache")
endfunction()

# Each folder of *_test.cpp files is one program, test_FOLDER. CTest runs them on the simulated GPU.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
foreach(source ${test_sources})
  cmake_path(GET source PARENT_PATH folder)
  if(NOT TARGET test_${folder})
    add_executable(test_${folder})
    target_link_libraries(test_${folder} PRIVATE convolt_test_support nlohmann_json::nlohmann_json)
    target_compile_options(test_${folder} PRIVATE -O1)
    if(folder STREQUAL kernels)
      # It takes longer than all the rest.
      foreach(shard RANGE 3)
        add_simulated_test(kernels_${shard} test_kernels)
        set_tests_properties(kernels_${shard} PROPERTIES COST 100
          ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
      endforeach()
    else()
      add_simulated_test(${folder} test_${folder})
    endif()
  endif()
  target_sources(test_${folder} PRIVATE ${source})
  convolt_unit_for_each_folder(test_${folder})
endforeach()
# scripts/test-kernels runs what takes minutes.
set_tests_properties(suite_compiles suite_values PROPERTIES LABELS slow)
add_executable(dump_kernels machine_code/dump_kernels.cpp)
target_link_libraries(dump_kernels PRIVATE convolt_test_support)
add_library(profiler_tool MODULE profiler/tool.cpp)
target_link_libraries(profiler_tool PRIVATE convolt_cuda_headers)
target_link_libraries(test_fit_costs PRIVATE convolt_fit)
add_dependencies(test_cli convolt_cli profiler_tool)
add_dependencies(test_compare convolt_cli convolt_bench)

# scripts/test-models drives it from Python.
add_executable(onnx_runner models/runner.cpp)
target_link_libraries(onnx_runner PRIVATE convolt_test_support nlohmann_json::nlohmann_json)
target_compile_options(onnx_runner PRIVATE -O1)
