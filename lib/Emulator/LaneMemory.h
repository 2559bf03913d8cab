//===- LaneMemory.h - One vector instruction's accesses ---------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_LANEMEMORY_H
#define KERNELGEN_LIB_EMULATOR_LANEMEMORY_H

#include "Addressing.h"
#include "DataFormat.h"
#include "Lds.h"
#include "TensorAccess.h"

namespace kernelgen::emu {

/// Takes each active lane to the tensor, scratch or LDS that its address names.
/// A flat instruction might go to LDS, so it always counts there as well.
class LaneMemory {
public:
  LaneMemory(Wave &wave, const Addressing &addressing, u64 active,
             bool isAtomic = false);

  /// Calls `consume(lane, bytes)`.
  template <unsigned Bytes, typename Consume>
  void load(Consume consume) {
    u64 total = 0;
    forEachLane(active, [&](unsigned lane) {
      unsigned count = lanes.bytesInRange[lane];
      total += count;
      if (count == Bytes && lanes.address[lane] < ldsAperture) [[likely]]
        return consume(lane, memory.forReading(lanes.address[lane], Bytes));
      std::array<std::byte, Bytes> data{};
      read(lane, data.data());
      consume(lane, data.data());
    });
    wave.counts->globalBytesRead += total;
    if (total)
      reportReads();
  }

  /// Stores the array of bytes that `produce(lane)` gives.
  template <unsigned Bytes, typename Produce>
  void store(Produce produce) {
    u64 total = 0;
    forEachLane(active, [&](unsigned lane) {
      std::array<std::byte, Bytes> data = produce(lane);
      unsigned count = lanes.bytesInRange[lane];
      total += count;
      if (count == Bytes && lanes.address[lane] < ldsAperture) [[likely]] {
        std::byte *to = memory.forWriting(lanes.address[lane], Bytes);
        tensors.write<Bytes>(lanes.address[lane], data.data());
        std::memcpy(to, &data, Bytes);
      } else {
        write(lane, data.data());
      }
    });
    wave.counts->globalBytesWritten += total;
  }

  /// Returns the old value.
  u64 update(unsigned lane, const AtomicOperation &operation, u64 data,
             u64 expected);

  void issueStore(Counter counter);

private:
  void reportReads();
  void read(unsigned lane, std::byte *to);
  void write(unsigned lane, const std::byte *from);
  bool isIn(u64 aperture, unsigned lane) const;
  std::byte *scratchOf(unsigned lane) const;

  Wave &wave;
  AddressSpace &memory;
  Addressing::Space space;
  u64 active;
  bool isAtomic;
  TensorAccess tensors;
  LaneAddresses lanes;
  std::optional<LdsAccess> lds;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_LANEMEMORY_H
