add_executable(estimate-rows EstimateRows.cpp)
target_link_libraries(estimate-rows PRIVATE KGEmulator KGMeasure)
