# In an operation's folder, these files need no MLIR. The rest are its kernels.
file(GLOB kernels CONFIGURE_DEPENDS */*.cpp)
set(plain ${kernels})
set(is_plain "/(Operation|Reference|Plain|Trials?)[^/]*\\.cpp$")
list(FILTER plain INCLUDE REGEX ${is_plain})
list(FILTER kernels EXCLUDE REGEX ${is_plain})

kg_library(Operations SOURCES Registry.cpp ${plain} LINKS KGReference)
target_include_directories(KGOperations PUBLIC ${PROJECT_SOURCE_DIR}/lib)
if(KERNELGEN_BUILD_COMPILER)
  kg_mlir_library(Kernels SOURCES Expand.cpp ProblemOps.cpp ${kernels}
                  LINKS KGKit KGOperations)
endif()
