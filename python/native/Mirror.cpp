//===- Mirror.cpp - Host memory, copied into the emulator -----------------===//

#include "Mirror.h"

#include "kernelgen/Support/Error.h"

#include <sys/uio.h>
#include <unistd.h>

namespace kernelgen::python {
namespace {

std::span<std::byte> hostBytes(DeviceAddress address, int64_t count) {
  return {reinterpret_cast<std::byte *>(address), static_cast<size_t>(count)};
}

int64_t leadOf(const Mirror::Range &range) {
  return range.address % maxAlignment;
}

/// PyTorch shares views of storage that it has freed, and never says that
/// memory is read-only. The kernel's copy reports what ours would crash on.
void checkAccess(const Mirror::Range &range) {
  for (DeviceAddress end : {range.address, range.address + range.bytes - 1}) {
    std::byte spare{};
    iovec from{hostBytes(end, 1).data(), 1};
    iovec to = range.written ? from : iovec{&spare, 1};
    if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT)
      badInput("the memory of '", range.name, "' cannot be ",
               range.written ? "written" : "read");
  }
}

} // namespace

Mirror::Copy::Copy(Device &device, const Range &range)
    : range(range), buffer(device, range.name, leadOf(range) + range.bytes) {
  buffer.write(hostBytes(range.address, range.bytes), leadOf(range));
}

Mirror::Mirror(Device &device, std::vector<Range> ranges) : device(device) {
  std::erase_if(ranges, [](const Range &range) {
    return range.address == 0 || range.bytes == 0;
  });
  std::ranges::for_each(ranges, checkAccess);
  std::ranges::sort(ranges, {}, &Range::address);
  for (auto next = ranges.begin(); next != ranges.end();) {
    Range joined = *next++;
    for (;
         next != ranges.end() && next->address < joined.address + joined.bytes;
         ++next)
      joined.bytes = std::max<int64_t>(
          joined.bytes, next->address - joined.address + next->bytes);
    copies.emplace_back(device, joined);
  }
}

DeviceAddress Mirror::find(DeviceAddress host) const {
  for (const auto &[range, buffer] : copies)
    if (host >= range.address && host < range.address + range.bytes)
      return buffer.address() + leadOf(range) + (host - range.address);
  return 0;
}

void Mirror::copyBack(DeviceAddress host, int64_t bytes) const {
  device.read(find(host), hostBytes(host, bytes));
}

void Mirror::copyBack(const TensorSpec &spec, const TensorRef &host) const {
  Footprint footprint = footprintOf(spec, host);
  if (!spec.strided || footprint.bytes == 0 || host.shape.size() < 2)
    return copyBack(host.address, footprint.bytes);
  int64_t elementBytes = bytesOf(spec.type);
  auto copyAxis = [&](auto &self, size_t axis, DeviceAddress start) -> void {
    if (axis + 1 == host.shape.size())
      return copyBack(start, host.shape[axis] * elementBytes);
    for (int64_t index = 0; index < host.shape[axis]; ++index)
      self(self, axis + 1,
           start + index * footprint.strides[axis] * elementBytes);
  };
  copyAxis(copyAxis, 0, host.address);
}

} // namespace kernelgen::python
