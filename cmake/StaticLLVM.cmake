# LLVM is linked statically, and only its two GPU backends. Our programs then
# start sooner, need no LLVM where they run, and fit in a wheel.
set(backends AMDGPU NVPTX)
llvm_map_components_to_libnames(components ${backends} DebugInfoDWARF DTLTO LTO
                                Option)

# Only a library that links this target can include LLVM's headers.
add_library(KGUsesLLVM INTERFACE)
target_include_directories(KGUsesLLVM SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(KGUsesLLVM INTERFACE ${components})
target_link_options(KGUsesLLVM INTERFACE LINKER:--as-needed,--gc-sections)

# A distribution's MLIR and lld ask for its shared LLVM.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS LLD_EXPORTED_TARGETS)
  get_property(links TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM links REPLACE "^LLVM$" KGUsesLLVM)
  set_property(TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES ${links})
endforeach()

# lld names every backend and pass plugin, for the sake of LTO. We never give it
# bitcode, so empty functions stand in for those.
set(other_backends ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM other_backends ${backends})
list(TRANSFORM other_backends REPLACE ".+" "BACKEND(\\0)")
list(JOIN other_backends "\n" other_backends)
configure_file(${CMAKE_CURRENT_LIST_DIR}/StandIns.cpp.in StandIns.cpp @ONLY)
add_library(KGStandIns STATIC ${PROJECT_BINARY_DIR}/StandIns.cpp)
target_include_directories(KGStandIns SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
set_property(TARGET LLVMExtensions PROPERTY INTERFACE_LINK_LIBRARIES KGStandIns)
