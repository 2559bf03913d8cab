add_subdirectory(Support)
add_subdirectory(Model)
add_subdirectory(Runtime)
add_subdirectory(Reference)
