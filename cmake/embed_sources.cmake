# Writes OUTPUT, which defines embedded_sources() from the files under ROOT/cuda.
file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/cuda/*.cuh ${ROOT}/cuda/*.hpp)
set(entries "")
foreach(path ${paths})
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "    {\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"host/runtime/sources.hpp\"

std::span<const convolt::KernelSource> convolt::embedded_sources() {
  static constexpr KernelSource sources[] = {
${entries}  };
  return sources;
}
")
