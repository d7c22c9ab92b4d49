# Checks and timings against cuDNN and the reference. None of it is in the library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(convolt_compare STATIC ${sources})
convolt_unit_for_each_folder(convolt_compare)
target_link_libraries(convolt_compare PUBLIC convolt_core PRIVATE nlohmann_json::nlohmann_json)
