//===- Ops.td - All ops of the dialect ---------------------*- tablegen -*-===//

#ifndef KERNELGEN_DIALECT_OPS_TD
#define KERNELGEN_DIALECT_OPS_TD

include "kernelgen/Dialect/ChannelOps.td"
include "kernelgen/Dialect/KernelOps.td"
include "kernelgen/Dialect/MemoryOps.td"
include "kernelgen/Dialect/ScheduledOps.td"
include "kernelgen/Dialect/TileOps.td"

#endif // KERNELGEN_DIALECT_OPS_TD
