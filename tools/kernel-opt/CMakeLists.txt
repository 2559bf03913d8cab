add_executable(kernel-opt Main.cpp)
target_link_libraries(kernel-opt PRIVATE KGDriver MLIROptLib)
