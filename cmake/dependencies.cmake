find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)

# Only headers: the driver, NVRTC and cuDNN are loaded at run time.
find_path(CONVOLT_CUDA_INCLUDE cuda.h REQUIRED
  HINTS ENV CUDA_HOME /usr/local/cuda ${PROJECT_SOURCE_DIR}/.deps/cuda/nvidia/cu13 PATH_SUFFIXES include)
add_library(convolt_cuda_headers INTERFACE)
target_include_directories(convolt_cuda_headers SYSTEM INTERFACE ${CONVOLT_CUDA_INCLUDE})
