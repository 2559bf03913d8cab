find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(Helpers)
add_subdirectory(fuzz)
add_subdirectory(lit)
add_subdirectory(unit)
add_subdirectory(drivers)
add_subdirectory(e2e)
