//===- BoundCall.cpp - A checked call, less its addresses -----------------===//

#include "kernelgen/Runtime/BoundCall.h"

#include <cstring>

namespace kernelgen {

void PointerArgument::write(const Device &device,
                            const CallAddresses &addresses,
                            ArgumentBuffer &arguments) const {
  DeviceAddress address = slot ? addresses[*slot] + offset : 0;
  if (!map) {
    std::memcpy(&arguments[position], &address, sizeof address);
    return;
  }
  // A map of nothing cannot be encoded, and no kernel uses it: it is zeros.
  TensorMap placed = *map;
  placed.address = address;
  auto encoded = address ? device.encode(placed, name) : TensorMap::Encoded{};
  std::memcpy(&arguments[position], &encoded, sizeof encoded);
}

bool BoundCall::accepts(const CallAddresses &addresses) const {
  for (const Extent &extent : extents) {
    DeviceAddress address = addresses[extent.slot];
    if (address == 0 || (address - extent.address) % maxAlignment != 0)
      return false;
    if (!extent.written)
      continue;
    // Whether two tensors may overlap depends only on how far apart they start.
    for (const Extent &other : extents) {
      uint64_t distance = addresses[other.slot] - address;
      if ((distance < extent.bytes || -distance < other.bytes) &&
          distance != other.address - extent.address)
        return false;
    }
  }
  return true;
}

void BoundCall::launch(const CallAddresses &addresses, Stream stream) const {
  // Nothing is launched until every map has been encoded.
  std::array<ArgumentBuffer, maxLaunches> buffers;
  for (size_t index = 0; index < steps.size(); ++index) {
    std::ranges::copy(steps[index].arguments, buffers[index].begin());
    for (const PointerArgument &pointer : steps[index].pointers)
      pointer.write(*device, addresses, buffers[index]);
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step &step = steps[index];
    LaunchShape shape = step.shape;
    shape.stream = stream;
    step.kernel->launch(shape,
                        std::span(buffers[index]).first(step.arguments.size()));
  }
}

} // namespace kernelgen
