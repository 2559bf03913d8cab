set(passes ${PROJECT_BINARY_DIR}/include/kernelgen/Transforms/Passes.h.inc)
kg_run_tablegen(${PROJECT_SOURCE_DIR}/include/kernelgen/Transforms/Passes.td
                ${passes} -gen-pass-decls -name Transform)

kg_mlir_library(Transforms
  SOURCES AllocateShared.cpp Expand.cpp HoistDescriptors.cpp LayOutShared.cpp
          PinSgprs.cpp PipelineStreams.cpp RouteConverts.cpp SliceMma.cpp
          StreamExpander.cpp StreamIntoRing.cpp StreamThroughRegisters.cpp
          OverlapProducts.cpp SelectExp2.cpp StreamOnProducer.cpp
          StreamReadingAhead.cpp TensorMaps.cpp ${passes}
  LINKS KGKernels MLIRPass MLIRTransforms)
