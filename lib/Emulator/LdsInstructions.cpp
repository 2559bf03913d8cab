//===- LdsInstructions.cpp - Loads, stores and atomics on LDS -------------===//

#include "DataFormat.h"
#include "Decoders.h"
#include "Lds.h"
#include "Transpose.h"

namespace kernelgen::emu {
namespace {

/// An instruction accesses one or two places, at offsets from each lane's
/// address.
struct Places {
  DataFormat format;
  std::vector<u32> offsets;
};

std::optional<Places> takePlaces(Statement &statement, std::string_view name) {
  unsigned stride = 0;
  if (consumePrefix(name, "2st64_") || consumePrefix(name, "_2addr_stride64_"))
    stride = 64;
  else if (consumePrefix(name, "2_") || consumePrefix(name, "_2addr_"))
    stride = 1;
  else
    consumePrefix(name, "_");
  std::optional<DataFormat> format = DataFormat::parse(name);
  if (!format)
    return std::nullopt;
  Places places{*format};
  if (!stride)
    places.offsets.push_back(statement.number("offset"));
  else
    for (std::string_view field : {"offset0", "offset1"})
      places.offsets.push_back(statement.number(field) * stride *
                               format->bytes);
  return places;
}

/// A copy, since a load may overwrite its own address.
PerLane<u32> addressesOf(Wave &wave, const Operand &address) {
  PerLane<u32> copy;
  std::copy_n(wave.vgpr(address), wave.lanes, copy.begin());
  return copy;
}

/// Counts the bytes and bank conflicts of one access by each of `active`.
void count(Wave &wave, const u32 *addresses, u32 offset, unsigned bytes,
           u64 active, bool isWrite) {
  PerLane<u32> moved;
  for (unsigned lane = 0; lane < wave.lanes; ++lane)
    moved[lane] = addresses[lane] + offset;
  EmulatorCounts &counts = *wave.counts;
  (isWrite ? counts.ldsBytesWritten : counts.ldsBytesRead) +=
      u64{bytes} * std::popcount(active);
  counts.bankConflicts +=
      countConflicts(isWrite ? wave.arch->ldsWrites : wave.arch->ldsReads,
                     moved.data(), bytes, active);
}

Action decodeLoad(Statement &statement, const Places &places) {
  Operand to = statement.loadDestination(Counter::Ds, places.format.half);
  Operand address = statement.vector(Slot::Src0);
  return [=](Wave &wave) {
    PerLane<u32> addresses = addressesOf(wave, address);
    LdsAccess lds(wave, Counter::Ds);
    places.format.withSize([&](auto size) {
      size_t stride = wave.lanes;
      u32 *first = wave.vgpr(to);
      for (u32 offset : places.offsets) {
        count(wave, addresses.data(), offset, size, wave.exec(), false);
        forEachLane(wave.exec(), [&](unsigned lane) {
          places.format.toRegisters<size>(
              lds.read<size>(addresses[lane] + offset), first + lane, stride);
        });
        first += size / 4 * stride;
      }
    });
    wave.expect(Counter::Ds, to);
  };
}

Action decodeStore(Statement &statement, const Places &places) {
  Operand address = statement.vector(Slot::Src0);
  std::array<Operand, 2> data;
  for (size_t i = 0; i < places.offsets.size(); ++i)
    data[i] = statement.storeData(i ? Slot::Src2 : Slot::Src1,
                                  places.format.storedHalf());
  return [=](Wave &wave) {
    const u32 *addresses = wave.vgpr(address);
    for (u32 offset : places.offsets)
      count(wave, addresses, offset, places.format.bytes, wave.exec(), true);
    LdsAccess lds(wave, Counter::Ds);
    places.format.withSize([&](auto size) {
      for (size_t i = 0; i < places.offsets.size(); ++i)
        forEachLane(wave.exec(), [&,
                                  first = wave.vgpr(data[i])](unsigned lane) {
          auto bytes =
              places.format.fromRegisters<size>(first + lane, wave.lanes);
          lds.write<size>(addresses[lane] + places.offsets[i], bytes.data());
        });
    });
  };
}

Action decodeTransposingLoad(Statement &statement, Transpose transpose) {
  Operand to = statement.loadDestination(Counter::Ds);
  Operand address = statement.vector(Slot::Src0);
  auto offset = static_cast<u32>(statement.number("offset"));
  // gfx1250's act on every lane, unless none is active.
  bool isStrict = statement.name().starts_with("ds_read");
  return [=](Wave &wave) {
    LdsAccess lds(wave, Counter::Ds);
    if (wave.exec()) {
      if (isStrict)
        wave.requireEveryLane("a transposing load");
      const u32 *addresses = wave.vgpr(address);
      count(wave, addresses, offset, transpose.bytes, wave.allLanes(), false);
      PerLane<const std::byte *> rows;
      DataFormat{transpose.bytes}.withSize([&](auto size) {
        for (unsigned lane = 0; lane < wave.lanes; ++lane) {
          u32 at = addresses[lane] + offset;
          if (isStrict && size == 8 && at % size)
            failCheck("its LDS address ", Hex{at},
                      " is not aligned to 8 bytes");
          rows[lane] = lds.read<size>(at);
        }
      });
      transpose.trade(rows, wave.vgpr(to), wave.lanes);
    }
    wave.expect(Counter::Ds, to);
  };
}

Action decodeAtomic(Statement &statement, std::string name) {
  size_t marker = name.find("_rtn");
  bool returns = marker != std::string::npos;
  if (returns)
    name.erase(marker, 4);
  std::optional<AtomicOperation> found = AtomicOperation::parse(name);
  if (!found)
    return {};
  AtomicOperation operation = *found;
  Operand to = returns ? statement.loadDestination(Counter::Ds) : Operand();
  Operand address = statement.vector(Slot::Src0);
  Operand data = statement.vector(Slot::Src1);
  Operand expected = operation.compares ? statement.vector(Slot::Src2) : data;
  // gfx9 lists the expected value first.
  if (name.starts_with("cmpst_"))
    std::swap(data, expected);

  return [=,
          offset = static_cast<u32>(statement.number("offset"))](Wave &wave) {
    LdsAccess lds(wave, Counter::Ds, /*isAtomic=*/true);
    count(wave, wave.vgpr(address), offset, operation.bytes, wave.exec(), true);
    forEachLane(wave.exec(), [&](unsigned lane) {
      u32 at = wave.vgpr(address)[lane] + offset;
      operation.checkAlignment(at);
      u64 old = 0;
      std::memcpy(&old, lds.read(at, operation.bytes), operation.bytes);
      u64 updated = operation.combine(old, operation.readLane(wave, data, lane),
                                      operation.readLane(wave, expected, lane));
      lds.write(at, reinterpret_cast<std::byte *>(&updated), operation.bytes);
      if (returns)
        operation.writeLane(wave, to, lane, old);
    });
    if (returns)
      wave.expect(Counter::Ds, to);
  };
}

} // namespace

Action decodeLdsInstruction(Statement &statement) {
  std::string_view name = statement.name();
  if (!consumePrefix(name, "ds_"))
    return {};
  if (auto transpose = Transpose::parse(statement.name()))
    return decodeTransposingLoad(statement, *transpose);
  if (Action atomic = decodeAtomic(statement, std::string(name)))
    return atomic;

  bool isLoad = consumePrefix(name, "read") || consumePrefix(name, "load");
  if (!isLoad && !consumePrefix(name, "write") && !consumePrefix(name, "store"))
    return {};
  std::optional<Places> places = takePlaces(statement, name);
  if (!places)
    return {};
  return isLoad ? decodeLoad(statement, *places)
                : decodeStore(statement, *places);
}

} // namespace kernelgen::emu
