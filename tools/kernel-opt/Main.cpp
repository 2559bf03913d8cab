//===- Main.cpp - Runs passes on a file of the kg dialect -----------------===//

#include "kernelgen/Driver/Pipeline.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  kernelgen::registerDialects(registry);
  kernelgen::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "kernel-gen's optimizer\n", registry));
}
