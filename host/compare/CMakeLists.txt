# Checks and timings against cuDNN and the reference. None of it is in the library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(convolt_compare STATIC ${sources})
target_link_libraries(convolt_compare PUBLIC convolt_core PRIVATE nlohmann_json::nlohmann_json)
