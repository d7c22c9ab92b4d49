# What `cmake --install` and CPack put out. It works from any folder that it is moved to.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/convolt)
set(private_folder ${CMAKE_INSTALL_LIBDIR}/convolt)

# One run path serves before and after installing. To swap two, CMake would pad the first with empty entries,
# which make the loader search the current folder.
function(convolt_run_path target to_private_folder)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/${to_private_folder} ${convolt_cuda_libraries})
endfunction()

convolt_run_path(convolt_shared convolt)
install(TARGETS convolt_shared EXPORT convolt)
install(DIRECTORY include/convolt TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
convolt_install_fmt(${private_folder})

install(EXPORT convolt NAMESPACE convolt:: FILE convoltConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(convoltConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/convoltConfigVersion.cmake DESTINATION ${package_folder})

if(CONVOLT_CLI)
  file(RELATIVE_PATH from_bin ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/convolt)
  convolt_run_path(convolt_cli ${from_bin})
  install(TARGETS convolt_cli)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
