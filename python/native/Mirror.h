//===- Mirror.h - Host memory, copied into the emulator ---------*- C++ -*-===//

#ifndef KERNELGEN_PYTHON_NATIVE_MIRROR_H
#define KERNELGEN_PYTHON_NATIVE_MIRROR_H

#include "kernelgen/Runtime/DeviceBuffer.h"

#include <list>

namespace kernelgen::python {

/// Copies keep their alignment and their overlaps, so that the runtime refuses
/// what it would refuse on a GPU. Apart from that each is on its own, so that a
/// stray access is a fault.
class Mirror {
public:
  struct Range {
    std::string_view name;
    DeviceAddress address = 0;
    int64_t bytes = 0;
    bool written = false;
  };

  Mirror(Device &device, std::vector<Range> ranges);

  /// Where the copy of a host address is; null for one in no range.
  DeviceAddress find(DeviceAddress host) const;

  void copyBack(DeviceAddress host, int64_t bytes) const;
  /// Leaves the gaps between the rows alone: they may be another thread's.
  void copyBack(const TensorSpec &spec, const TensorRef &host) const;

private:
  struct Copy {
    Copy(Device &device, const Range &range);

    Range range;
    DeviceBuffer buffer;
  };

  Device &device;
  std::list<Copy> copies;
};

} // namespace kernelgen::python

#endif // KERNELGEN_PYTHON_NATIVE_MIRROR_H
