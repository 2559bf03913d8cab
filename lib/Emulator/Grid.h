//===- Grid.h - Runs the workgroups of a launch -----------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_GRID_H
#define KERNELGEN_LIB_EMULATOR_GRID_H

#include "Workgroup.h"

namespace kernelgen::emu {

/// Returns the counts of each instruction. If several workgroups fail, it
/// reports the one that started first.
std::vector<EmulatorCounts> runGrid(const Program &program,
                                    const EmulatorOptions &options,
                                    const LaunchShape &shape,
                                    std::span<const Region> regions);

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_GRID_H
