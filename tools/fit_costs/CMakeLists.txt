add_library(convolt_fit STATIC fit.cpp)
target_link_libraries(convolt_fit PUBLIC convolt_compare)
add_executable(fit_costs main.cpp)
target_link_libraries(fit_costs PRIVATE convolt_fit)
