# Most of a file's compile time goes to the standard library's templates, so each folder is compiled as one unit, in a
# third of the time. Names in unnamed namespaces must therefore differ within a folder.
option(CONVOLT_UNITY "Compile each folder as one unit. Without it, a small edit rebuilds faster" ON)

function(convolt_unit_for_each_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CONVOLT_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes an included source file for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    if(folder)
      cmake_path(GET folder FILENAME name)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
    endif()
  endforeach()
endfunction()
