//===- LaneMemory.cpp - One vector instruction's accesses -----------------===//

#include "LaneMemory.h"

#include "GlobalStores.h"

#include <atomic>

namespace kernelgen::emu {
namespace {

using Space = Addressing::Space;

/// Workgroups on other host threads may be here too.
template <typename T>
u64 updateAtomically(std::byte *at, const AtomicOperation &operation, u64 data,
                     u64 expected) {
  std::atomic_ref<T> cell(*reinterpret_cast<T *>(at));
  T old = cell.load();
  while (
      !cell.compare_exchange_weak(old, operation.combine(old, data, expected)))
    continue;
  return old;
}

} // namespace

LaneMemory::LaneMemory(Wave &wave, const Addressing &addressing, u64 active,
                       bool isAtomic)
    : wave(wave), memory(*wave.memory), space(addressing.space()),
      active(active), isAtomic(isAtomic), tensors(wave) {
  addressing.resolve(wave, lanes);
  if (space == Space::Flat)
    lds.emplace(wave, Counter::Ds, isAtomic);
  if (wave.stores)
    wave.stores->check(wave, lanes, active, isAtomic);
}

bool LaneMemory::isIn(u64 aperture, unsigned lane) const {
  return (space == Space::Flat || space == Space::Scratch) &&
         lanes.address[lane] >> 58 == aperture >> 58;
}

std::byte *LaneMemory::scratchOf(unsigned lane) const {
  u64 offset = static_cast<u32>(lanes.address[lane]);
  size_t size = wave.scratch.size() / wave.lanes;
  if (offset + lanes.bytesInRange[lane] > 4 * size)
    failCheck("scratch overrun: lane ", lane, " uses scratch address ",
              Hex{offset}, ", but a thread has ", 4 * size, " bytes");
  return reinterpret_cast<std::byte *>(&wave.scratch[lane * size]) + offset;
}

/// The last lane's tensor stands for all: lanes seldom differ in that.
void LaneMemory::reportReads() {
  if (space == Space::Scratch || !tensors.watchesReads())
    return;
  forEachLane(active, [&](unsigned lane) {
    u64 address = lanes.address[lane];
    unsigned count = lanes.bytesInRange[lane];
    if (!count || address >= ldsAperture)
      return;
    memory.forReading(address, count);
    tensors.read(address, count);
  });
}

void LaneMemory::read(unsigned lane, std::byte *to) {
  u64 address = lanes.address[lane];
  unsigned count = lanes.bytesInRange[lane];
  if (isIn(scratchAperture, lane))
    std::memcpy(to, scratchOf(lane), count);
  else if (lds && isIn(ldsAperture, lane))
    std::memcpy(to, lds->read(address, count), count);
  else if (count)
    std::memcpy(to, memory.forReading(address, count), count);
}

void LaneMemory::write(unsigned lane, const std::byte *from) {
  u64 address = lanes.address[lane];
  unsigned count = lanes.bytesInRange[lane];
  if (isIn(scratchAperture, lane)) {
    std::memcpy(scratchOf(lane), from, count);
  } else if (lds && isIn(ldsAperture, lane)) {
    lds->write(address, from, count);
  } else if (count) {
    std::byte *to = memory.forWriting(address, count);
    tensors.write(address, from, count);
    std::memcpy(to, from, count);
  }
}

u64 LaneMemory::update(unsigned lane, const AtomicOperation &operation,
                       u64 data, u64 expected) {
  if (lanes.bytesInRange[lane] != operation.bytes)
    return 0;
  u64 address = lanes.address[lane];
  operation.checkAlignment(address);
  wave.counts->globalBytesRead += operation.bytes;
  wave.counts->globalBytesWritten += operation.bytes;
  if (address < ldsAperture) {
    auto *apply =
        operation.bytes == 8 ? updateAtomically<u64> : updateAtomically<u32>;
    u64 old = apply(memory.forWriting(address, operation.bytes), operation,
                    data, expected);
    tensors.update(address, operation.bytes, old);
    return old;
  }
  u64 old = 0;
  read(lane, reinterpret_cast<std::byte *>(&old));
  u64 updated = operation.combine(old, data, expected);
  write(lane, reinterpret_cast<std::byte *>(&updated));
  return old;
}

void LaneMemory::issueStore(Counter counter) {
  wave.scoreboard.issue(counter);
  if (wave.stores)
    wave.stores->record(wave, lanes, active, isAtomic);
}

} // namespace kernelgen::emu
