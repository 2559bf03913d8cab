add_executable(estimate-rows EstimateRows.cpp)
target_link_libraries(estimate-rows PRIVATE KGEmulator KGMeasure)

add_executable(deletions Deletions.cpp)
target_link_libraries(deletions PRIVATE KGOperations KGSabotage)
