//===- GlobalAccess.cpp - Loads, stores and atomics on global memory ------===//

#include "Addressing.h"
#include "DataFormat.h"
#include "Decoders.h"
#include "Lds.h"
#include "Memory.h"
#include "Transpose.h"

#include <atomic>
#include <utility>

namespace kernelgen::emu {
namespace {

using Space = Addressing::Space;

/// Calls `consume(lane, bytes)` with what each of `active` loads.
template <unsigned Bytes, typename Consume>
void loadLanes(Wave &wave, const Addressing &addressing, u64 active,
               Consume consume) {
  LaneAddresses lanes;
  addressing.resolve(wave, lanes);
  forEachLane(active, [&](unsigned lane) {
    std::array<std::byte, Bytes> data{};
    u64 address = lanes.address[lane];
    if (unsigned count = lanes.bytesInRange[lane]; count == Bytes)
      std::memcpy(&data, wave.memory->forReading(address, Bytes), Bytes);
    else if (count)
      std::memcpy(&data, wave.memory->forReading(address, count), count);
    consume(lane, data.data());
  });
}

Counter storeCounter(const Statement &statement) {
  return statement.arch().hasStoreCounter ? Counter::Store : Counter::Load;
}

/// A flat instruction might have gone to LDS, so it counts there as well.
void issue(Wave &wave, Space space, Counter counter, const Operand &result) {
  wave.scoreboard.issue(counter);
  if (!result.isNone())
    wave.expect(counter, result);
  if (space == Space::Flat)
    wave.scoreboard.issue(Counter::Ds);
}

/// Takes the address and the data, which buffer instructions list first.
Operand takeAddressAndData(Statement &statement, Space space,
                           Addressing &addressing, Half half) {
  Operand data;
  if (space == Space::Buffer)
    data = statement.storeData(Slot::Dst, half);
  addressing.takeVectorPart(statement);
  if (space != Space::Buffer)
    data = statement.storeData(Slot::Src1, half);
  addressing.takeScalarPart(statement);
  return data;
}

Action decodeLoad(Statement &statement, Space space, DataFormat format) {
  Addressing addressing(statement, space, format.bytes);
  Operand to = statement.loadDestination(Counter::Load, format.half);
  addressing.takeVectorPart(statement);
  addressing.takeScalarPart(statement);
  return [=](Wave &wave) {
    format.withSize([&](auto size) {
      loadLanes<size>(wave, addressing, wave.exec(),
                      [&, first = wave.vgpr(to), stride = wave.lanes](
                          unsigned lane, const std::byte *data) {
                        format.toRegisters<size>(data, first + lane, stride);
                      });
    });
    issue(wave, space, Counter::Load, to);
  };
}

Action decodeTransposingLoad(Statement &statement, Transpose transpose) {
  Addressing addressing(statement, Space::Global, transpose.bytes);
  Operand to = statement.loadDestination(Counter::Load);
  addressing.takeVectorPart(statement);
  addressing.takeScalarPart(statement);
  return [=](Wave &wave) {
    if (wave.exec()) {
      wave.requireEveryLane("a transposing load");
      LaneAddresses lanes;
      addressing.resolve(wave, lanes);
      PerLane<const std::byte *> rows;
      for (unsigned lane = 0; lane < wave.lanes; ++lane)
        rows[lane] =
            wave.memory->forReading(lanes.address[lane], transpose.bytes);
      transpose.trade(rows, wave.vgpr(to), wave.lanes);
    }
    issue(wave, Space::Global, Counter::Load, to);
  };
}

/// gfx9 writes a dword a lane from the address in M0. gfx1250's asynchronous
/// loads take an LDS address from each lane.
Action decodeLoadToLds(Statement &statement, Space space, DataFormat format,
                       bool isAsync) {
  if (!isAsync && format.bytes != 4)
    unsupported("direct loads to LDS of other sizes than a dword");
  Addressing addressing(statement, space, format.bytes);
  Operand to = isAsync ? statement.vector(Slot::Dst) : Operand();
  addressing.takeVectorPart(statement);
  addressing.takeScalarPart(statement);
  return [=, maxLdsBytes = statement.arch().maxLdsBytes](Wave &wave) {
    auto ldsAddress = [&](unsigned lane) -> u32 {
      return addressing.immediateOffset() +
             (isAsync ? wave.vgpr(to)[lane]
                      : (wave.sgprs[sgpr::m0] & 0xFFFF) + 4 * lane);
    };
    // An address that no LDS has is the documented way to mask a lane.
    u64 active = 0;
    forEachLane(wave.exec(), [&](unsigned lane) {
      active |= u64{!isAsync || ldsAddress(lane) < maxLdsBytes} << lane;
    });
    LdsAccess lds(wave, isAsync ? Counter::Async : Counter::Load);
    format.withSize([&](auto size) {
      loadLanes<size>(wave, addressing, active,
                      [&](unsigned lane, const std::byte *data) {
                        lds.write<size>(ldsAddress(lane), data);
                      });
    });
  };
}

Action decodeStore(Statement &statement, Space space, DataFormat format) {
  Addressing addressing(statement, space, format.bytes);
  Operand from =
      takeAddressAndData(statement, space, addressing, format.storedHalf());
  return [=, counter = storeCounter(statement)](Wave &wave) {
    LaneAddresses lanes;
    addressing.resolve(wave, lanes);
    format.withSize([&](auto size) {
      forEachLane(wave.exec(), [&, first = wave.vgpr(from)](unsigned lane) {
        auto data = format.fromRegisters<size>(first + lane, wave.lanes);
        u64 address = lanes.address[lane];
        if (unsigned count = lanes.bytesInRange[lane]; count == size)
          std::memcpy(wave.memory->forWriting(address, size), &data, size);
        else if (count)
          std::memcpy(wave.memory->forWriting(address, count), &data, count);
      });
    });
    issue(wave, space, counter, {});
  };
}

/// Returns the old value. Workgroups on other host threads may be here too.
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

Action decodeAtomic(Statement &statement, Space space,
                    AtomicOperation operation) {
  std::string_view hint = statement.value("th").value_or("");
  bool returns = hint.ends_with("RETURN") || statement.flag("sc0");
  Addressing addressing(statement, space, operation.bytes);
  Operand to;
  if (returns && space != Space::Buffer)
    to = statement.loadDestination(Counter::Load);
  Operand from = takeAddressAndData(statement, space, addressing, Half::Both);
  if (returns && space == Space::Buffer) {
    to = from;
    to.dwords = operation.bytes / 4;
  }
  Counter counter = returns ? Counter::Load : storeCounter(statement);
  auto *update =
      operation.bytes == 8 ? updateAtomically<u64> : updateAtomically<u32>;

  return [=](Wave &wave) {
    LaneAddresses lanes;
    addressing.resolve(wave, lanes);
    forEachLane(wave.exec(), [&](unsigned lane) {
      u64 old = 0;
      if (lanes.bytesInRange[lane] == operation.bytes) {
        u64 address = lanes.address[lane];
        operation.checkAlignment(address);
        unsigned second = operation.compares ? operation.bytes / 4 : 0;
        old = update(wave.memory->forWriting(address, operation.bytes),
                     operation, operation.readLane(wave, from, lane),
                     operation.readLane(wave, from, lane, second));
      }
      if (returns)
        operation.writeLane(wave, to, lane, old);
    });
    issue(wave, space, counter, to);
  };
}

} // namespace

Action decodeGlobalAccess(Statement &statement) {
  std::string_view name = statement.name();
  Space space = Space::Global;
  if (consumePrefix(name, "buffer_"))
    space = Space::Buffer;
  else if (consumePrefix(name, "flat_"))
    space = Space::Flat;
  else if (!consumePrefix(name, "global_"))
    return {};

  Action action;
  if (auto transpose = Transpose::parse(statement.name())) {
    action = decodeTransposingLoad(statement, *transpose);
  } else if (consumePrefix(name, "atomic_")) {
    if (auto operation = AtomicOperation::parse(name))
      action = decodeAtomic(statement, space, *operation);
  } else if (consumePrefix(name, "store_")) {
    if (auto format = DataFormat::parse(name))
      action = decodeStore(statement, space, *format);
  } else if (consumePrefix(name, "load_")) {
    bool isAsync = consumePrefix(name, "async_to_lds_");
    bool toLds =
        isAsync || consumePrefix(name, "lds_") || statement.flag("lds");
    if (auto format = DataFormat::parse(name))
      action = toLds ? decodeLoadToLds(statement, space, *format, isAsync)
                     : decodeLoad(statement, space, *format);
  }
  if (action)
    statement.skipCachePolicy();
  return action;
}

Action decodeScalarLoad(Statement &statement) {
  std::string_view name = statement.name();
  std::optional<DataFormat> found;
  if (!consumePrefix(name, "s_load_") || !(found = DataFormat::parse(name)))
    return {};
  DataFormat format = *found;
  i64 immediate = statement.number("offset");
  u64 scale = statement.flag("scale_offset") ? format.bytes : 1;
  statement.skipCachePolicy();
  Operand to = statement.scalarDestination(), base = statement.scalar();
  Operand offset = statement.scalar();
  if (!offset.isSgpr())
    immediate += static_cast<i64>(std::exchange(offset, {}).constant);

  return [=](Wave &wave) {
    // Hardware drops the low bits of each term.
    u64 aligned = -std::min<u64>(format.bytes, 4);
    u64 address = (wave.read(base) & aligned) + (immediate & aligned) +
                  (wave.read(offset) * scale & aligned);
    const std::byte *data = wave.memory->forReading(address, format.bytes);
    wave.scoreboard.issue(Counter::Scalar);
    if (to.isNone())
      return;
    u32 &first = wave.sgprs[to.index] = 0;
    std::memcpy(&first, data, format.bytes);
    if (format.isSigned)
      first = signExtend(first, 8 * format.bytes);
    wave.expect(Counter::Scalar, to);
  };
}

} // namespace kernelgen::emu
