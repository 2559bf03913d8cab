//===- Memory.h - Sparse, 64-bit global memory ------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_MEMORY_H
#define KERNELGEN_LIB_EMULATOR_MEMORY_H

#include "Bits.h"

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kernelgen::emu {

/// Tensors lie below this address. A launch puts its code and arguments above.
constexpr u64 tensorAddressLimit = 0x7FFF'0000'0000;

struct Region {
  std::string name;
  u64 base = 0;
  u64 bytes = 0;
  std::byte *host = nullptr;
  bool writable = true;

  bool holds(u64 address, u64 count) const {
    return address - base <= bytes && count <= bytes - (address - base);
  }
};

struct Unmap {
  size_t bytes;
  void operator()(std::byte *pages) const;
};
using Pages = std::unique_ptr<std::byte, Unmap>;

/// Zeros, which cost nothing until they are written. `what` is for a message.
Pages mapPages(size_t bytes, std::string_view what);

/// Owns the tensors of a device.
class Memory {
public:
  u64 allocate(std::string_view name, u64 bytes, std::optional<u64> place);
  void free(u64 address);

  /// For the host's own accesses; throws BadInput outside every tensor.
  std::span<std::byte> bytesAt(u64 address, u64 count);

  /// In the order of their addresses.
  std::vector<Region> regions() const;

private:
  struct Tensor {
    Region region;
    Pages pages;
  };

  u64 findRoom(u64 bytes) const;

  std::map<u64, Tensor> tensors;
};

/// One host thread's view of memory during a launch. An access that does not
/// lie within a single region is a fault.
class AddressSpace {
public:
  /// `regions` is sorted, not empty, and outlives this.
  explicit AddressSpace(std::span<const Region> regions)
      : regions(regions), recent(regions.data()) {}

  const std::byte *forReading(u64 address, u64 bytes) {
    if (!recent->holds(address, bytes))
      find(address, bytes, "reads");
    return recent->host + (address - recent->base);
  }

  std::byte *forWriting(u64 address, u64 bytes) {
    if (!recent->holds(address, bytes))
      find(address, bytes, "writes");
    if (!recent->writable)
      refuseWrite(address);
    return recent->host + (address - recent->base);
  }

  /// That of the latest access.
  const Region &recentRegion() const { return *recent; }

private:
  void find(u64 address, u64 bytes, std::string_view verb);
  [[noreturn]] void refuseWrite(u64 address) const;

  std::span<const Region> regions;
  const Region *recent;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_MEMORY_H
