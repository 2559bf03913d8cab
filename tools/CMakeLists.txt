add_subdirectory(kernel-gen)
