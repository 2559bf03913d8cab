cmake_minimum_required(VERSION 3.25)
project(align LANGUAGES C)

find_package(hip REQUIRED)
find_package(kernelgen REQUIRED)

add_executable(align align.c)
target_link_libraries(align PRIVATE hip::host kernelgen::rt)
