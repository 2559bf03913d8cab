//===- Device.cpp - What most devices do alike ----------------------------===//

#include "kernelgen/Runtime/Device.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {

std::unique_ptr<DeviceKernel> Device::loadImage(const KernelImage &image) {
  return loadKernel(image.code, image.name);
}

TensorMap::Encoded Device::encode(const TensorMap &map,
                                  std::string_view name) const {
  badInput("the bundle passes '", name,
           "' as a tensor map, which only NVIDIA's GPUs have");
}

} // namespace kernelgen
