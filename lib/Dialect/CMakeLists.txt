set(generated ${PROJECT_BINARY_DIR}/include/kernelgen/Dialect)
set(sources ${PROJECT_SOURCE_DIR}/include/kernelgen/Dialect)
set(ops ${sources}/Ops.td)
kg_tablegen(${ops} ${generated}/Dialect dialect)
kg_tablegen(${ops} ${generated}/Attributes attrdef)
kg_tablegen(${ops} ${generated}/Types typedef)
kg_tablegen(${ops} ${generated}/Enums enum)
kg_tablegen(${ops} ${generated}/Ops op)

kg_mlir_library(Dialect
  SOURCES ChannelOps.cpp Dialect.cpp Facts.cpp KernelOps.cpp MemoryOps.cpp
          ProductOps.cpp ScheduledOps.cpp TileOps.cpp Types.cpp
          ${tablegen_outputs}
  LINKS KGTarget MLIRArithDialect MLIRFunctionInterfaces
        MLIRMathDialect MLIRSCFDialect)
