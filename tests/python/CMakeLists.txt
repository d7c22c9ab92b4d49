# The quick tests of the packages. scripts/test-packages runs those that build afresh or need PyTorch or Ray.
if(NOT TARGET convolt_python)
  add_test(NAME python COMMAND sh -c "echo 'not built: it needs tests/requirements.txt in .deps/venv, and no sanitiser'; exit 77")
  set_tests_properties(python PROPERTIES LABELS python SKIP_RETURN_CODE 77)
  return()
endif()

set(pytest ${PROJECT_SOURCE_DIR}/.deps/venv/bin/python -B -m pytest -q)
add_test(NAME python COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR} --ignore ${CMAKE_CURRENT_SOURCE_DIR}/frameworks)
add_test(NAME package COMMAND ${pytest} ${PROJECT_SOURCE_DIR}/tests/package/archive_test.py)
set(environment
  LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim PYTHONPATH=set:${PROJECT_BINARY_DIR}/python
  CONVOLT_CACHE_DIR=set:${PROJECT_BINARY_DIR}/cache CONVOLT_BUILD_DIR=set:${PROJECT_BINARY_DIR}
  CONVOLT_SIM_DEVICES=set:2)
set_tests_properties(python package PROPERTIES LABELS python ENVIRONMENT_MODIFICATION "${environment}")
