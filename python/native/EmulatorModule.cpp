//===- EmulatorModule.cpp - kernelgen._emulator ---------------------------===//
//
// The emulator needs LLVM's disassembler, which a GPU's user should not have to
// load. All that this module offers is a function for kernelgen._native to
// call.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Emulator/Emulator.h"

#include <nanobind/nanobind.h>

namespace {

std::unique_ptr<kernelgen::Device> create() {
  return kernelgen::createEmulator({.checksWorkgroups = false});
}

} // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_emulator, module) {
  module.attr("factory") = nanobind::capsule(reinterpret_cast<void *>(create),
                                             "kernelgen._emulator.factory");
}
