# Only headers: the driver, NVRTC and cuDNN are opened at run time. They come from NVIDIA's wheels where
# scripts/build or pip has installed those, else from the toolkit.
find_path(convolt_wheels nvidia/cu13/include/cuda.h NO_CACHE NO_DEFAULT_PATH
  PATHS ${CONVOLT_CUDA_WHEELS} ${PROJECT_SOURCE_DIR}/.deps/cuda ${CMAKE_PREFIX_PATH})
if(convolt_wheels)
  get_filename_component(convolt_wheels ${convolt_wheels} ABSOLUTE)
  set(convolt_cuda_roots ${convolt_wheels}/nvidia/cu13 ${convolt_wheels}/nvidia/cudnn)
  # dlopen looks along its caller's run path.
  list(TRANSFORM convolt_cuda_roots APPEND /lib OUTPUT_VARIABLE convolt_cuda_libraries)
  list(APPEND CMAKE_BUILD_RPATH ${convolt_cuda_libraries})
endif()
list(APPEND convolt_cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)

find_path(CONVOLT_CUDA_INCLUDE nvrtc.h HINTS ${convolt_cuda_roots} PATH_SUFFIXES include)
find_path(CONVOLT_CUDNN_INCLUDE cudnn.h HINTS ${convolt_cuda_roots} PATH_SUFFIXES include)
if(EXISTS ${CONVOLT_CUDA_INCLUDE}/cuda.h)
  file(STRINGS ${CONVOLT_CUDA_INCLUDE}/cuda.h convolt_cuda_13 REGEX "^#define CUDA_VERSION 13...$")
endif()
if(NOT convolt_cuda_13 OR NOT EXISTS ${CONVOLT_CUDA_INCLUDE}/nvtx3/nvToolsExt.h)
  unset(CONVOLT_CUDA_INCLUDE CACHE)
  message(FATAL_ERROR "convolt needs cuda.h, nvrtc.h and nvtx3/ of CUDA 13. Set CUDA_HOME to such a toolkit, or run\n"
    "  pip install --target FOLDER -r ${PROJECT_SOURCE_DIR}/cmake/cuda-requirements.txt\n"
    "and configure with -DCONVOLT_CUDA_WHEELS=FOLDER.")
endif()

add_library(convolt_cuda_headers INTERFACE)
target_include_directories(convolt_cuda_headers SYSTEM INTERFACE ${CONVOLT_CUDA_INCLUDE})
if(CONVOLT_CUDNN_INCLUDE)
  target_include_directories(convolt_cuda_headers SYSTEM INTERFACE ${CONVOLT_CUDNN_INCLUDE})
elseif(CONVOLT_CLI)
  message(FATAL_ERROR "The convolt command compares with cuDNN 9, and needs cudnn.h. Install it, or set "
    "CONVOLT_CUDA_WHEELS as docs/cpp.md says, or build only the library with -DCONVOLT_CLI=OFF.")
endif()
