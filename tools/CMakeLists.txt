add_subdirectory(kernel-gen)
add_subdirectory(kernel-opt)
