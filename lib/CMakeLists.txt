add_subdirectory(Support)
add_subdirectory(CodeObject)
