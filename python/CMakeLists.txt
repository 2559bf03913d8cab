# The package is put together in build/python, with links to its sources, and
# the component `python` installs it.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind 3 REQUIRED CONFIG)

set(package ${CMAKE_CURRENT_BINARY_DIR}/kernelgen)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS kernelgen/*)
list(FILTER sources EXCLUDE REGEX "/__pycache__$")
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
install(DIRECTORY kernelgen DESTINATION . COMPONENT python EXCLUDE_FROM_ALL
        PATTERN __pycache__ EXCLUDE)

file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/kernel-gen
     ${package}/kernel-gen SYMBOLIC)
install(TARGETS kernel-gen DESTINATION kernelgen COMPONENT python
        EXCLUDE_FROM_ALL)
include(${PROJECT_SOURCE_DIR}/cmake/Notices.cmake)
add_custom_target(python-package DEPENDS kernel-gen)

# A module exports only its entry point, so nothing in it can be mistaken for
# another LLVM in the process, such as Triton's or ROCm's.
function(kg_python_module name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/Exports.map)
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
                      NB_DOMAIN kernelgen ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LINKS})
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES
    INSTALL_RPATH_USE_LINK_PATH ON
    LIBRARY_OUTPUT_DIRECTORY ${package}
    LINK_DEPENDS ${exports})
  install(TARGETS ${name} DESTINATION kernelgen COMPONENT python
          EXCLUDE_FROM_ALL)
  add_dependencies(python-package ${name})
endfunction()

kg_python_module(_native
  SOURCES native/Array.cpp native/CallCache.cpp native/LoadedProgram.cpp
          native/Mirror.cpp native/Module.cpp
  LINKS KGOperations)
set_source_files_properties(native/Module.cpp PROPERTIES
  COMPILE_DEFINITIONS KERNELGEN_VERSION="${PROJECT_VERSION}")
if(KERNELGEN_BUILD_COMPILER)
  kg_python_module(_emulator SOURCES native/EmulatorModule.cpp LINKS KGEmulator)
endif()
