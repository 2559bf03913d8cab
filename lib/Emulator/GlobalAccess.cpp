//===- GlobalAccess.cpp - Loads, stores and atomics on global memory ------===//

#include "DataFormat.h"
#include "Decoders.h"
#include "LaneMemory.h"
#include "Transpose.h"

#include <utility>

namespace kernelgen::emu {
namespace {

using Space = Addressing::Space;

Counter storeCounter(const Statement &statement) {
  return statement.arch().hasStoreCounter ? Counter::Store : Counter::Load;
}

void issueLoad(Wave &wave, Space space, const Operand &result) {
  wave.scoreboard.issue(Counter::Load);
  wave.expect(Counter::Load, result);
  if (space == Space::Flat)
    wave.expect(Counter::Ds, result);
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
    LaneMemory memory(wave, addressing, wave.exec());
    format.withSize([&](auto size) {
      memory.load<size>([&, first = wave.vgpr(to), stride = wave.lanes](
                            unsigned lane, const std::byte *data) {
        format.toRegisters<size>(data, first + lane, stride);
      });
    });
    issueLoad(wave, space, to);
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
      PerLane<const std::byte *> rows;
      DataFormat{transpose.bytes}.withSize([&](auto size) {
        LaneMemory(wave, addressing, wave.exec())
            .load<size>([&](unsigned lane, const std::byte *data) {
              rows[lane] = data;
            });
      });
      transpose.trade(rows, wave.vgpr(to), wave.lanes);
    }
    issueLoad(wave, Space::Global, to);
  };
}

/// On gfx9 the lanes fill consecutive places from the address in M0: dwords,
/// or 16 bytes each if they load more than one.
Action decodeLoadToLds(Statement &statement, Space space, DataFormat format) {
  Addressing addressing(statement, space, format.bytes);
  addressing.takeVectorPart(statement);
  addressing.takeScalarPart(statement);
  unsigned addressBits = std::bit_width(statement.arch().maxLdsBytes - 1);
  return [=](Wave &wave) {
    u32 first = (wave.sgprs[sgpr::m0] & lowBits(addressBits) & ~3U) +
                addressing.immediateOffset();
    LaneMemory memory(wave, addressing, wave.exec());
    LdsAccess lds(wave, Counter::Load);
    format.withSize([&](auto size) {
      constexpr unsigned written = std::max<unsigned>(size, 4);
      memory.load<size>([&](unsigned lane, const std::byte *data) {
        std::array<u32, written / 4> dwords{};
        format.toRegisters<size>(data, dwords.data(), 1);
        lds.write<written>(first + lane * std::bit_ceil(written),
                           reinterpret_cast<std::byte *>(dwords.data()));
      });
      wave.counts->ldsBytesWritten += u64{written} * std::popcount(wave.exec());
    });
  };
}

/// gfx1250's asynchronous copies take an LDS address from each lane.
Action decodeAsyncLoad(Statement &statement, DataFormat format) {
  Addressing addressing(statement, Space::Global, format.bytes);
  Operand to = statement.vector(Slot::Dst);
  addressing.takeVectorPart(statement);
  addressing.takeScalarPart(statement);
  return [=](Wave &wave) {
    auto ldsAddress = [&](unsigned lane) -> u32 {
      return wave.vgpr(to)[lane] + addressing.immediateOffset();
    };
    // An address that no LDS has is the documented way to mask a lane.
    u64 active = 0;
    forEachLane(wave.exec(), [&](unsigned lane) {
      active |= u64{ldsAddress(lane) < wave.arch->maxLdsBytes} << lane;
    });
    LaneMemory memory(wave, addressing, active);
    LdsAccess lds(wave, Counter::AsyncLoad);
    format.withSize([&](auto size) {
      memory.load<size>([&](unsigned lane, const std::byte *data) {
        lds.write<size>(ldsAddress(lane), data);
      });
    });
    wave.counts->ldsBytesWritten += u64{format.bytes} * std::popcount(active);
  };
}

Action decodeAsyncStore(Statement &statement, DataFormat format) {
  Addressing addressing(statement, Space::Global, format.bytes);
  Operand from =
      takeAddressAndData(statement, Space::Global, addressing, Half::Both);
  return [=](Wave &wave) {
    LaneMemory memory(wave, addressing, wave.exec());
    LdsAccess lds(wave, Counter::AsyncStore);
    format.withSize([&](auto size) {
      memory.store<size>([&](unsigned lane) {
        std::array<std::byte, size> data;
        u32 address = wave.vgpr(from)[lane] + addressing.immediateOffset();
        std::memcpy(data.data(), lds.read<size>(address), size);
        return data;
      });
    });
    wave.counts->ldsBytesRead += u64{format.bytes} * std::popcount(wave.exec());
  };
}

Action decodeStore(Statement &statement, Space space, DataFormat format) {
  Addressing addressing(statement, space, format.bytes);
  Operand from =
      takeAddressAndData(statement, space, addressing, format.storedHalf());
  return [=, counter = storeCounter(statement)](Wave &wave) {
    LaneMemory memory(wave, addressing, wave.exec());
    format.withSize([&](auto size) {
      memory.store<size>([&, first = wave.vgpr(from)](unsigned lane) {
        return format.fromRegisters<size>(first + lane, wave.lanes);
      });
    });
    memory.issueStore(counter);
  };
}

Action decodeAtomic(Statement &statement, Space space,
                    AtomicOperation operation) {
  bool returns = statement.value("th").value_or("").find("RETURN") !=
                     std::string_view::npos ||
                 statement.flag("sc0") || statement.flag("glc");
  Addressing addressing(statement, space, operation.bytes);
  Operand to;
  if (returns && space != Space::Buffer)
    to = statement.loadDestination(Counter::Load);
  Operand from = takeAddressAndData(statement, space, addressing, Half::Both);
  if (returns && space == Space::Buffer) {
    to = from;
    to.dwords = operation.bytes / 4;
  }
  return [=, counter = storeCounter(statement)](Wave &wave) {
    LaneMemory memory(wave, addressing, wave.exec(), /*isAtomic=*/true);
    unsigned second = operation.compares ? operation.bytes / 4 : 0;
    forEachLane(wave.exec(), [&](unsigned lane) {
      u64 old =
          memory.update(lane, operation, operation.readLane(wave, from, lane),
                        operation.readLane(wave, from, lane, second));
      if (returns)
        operation.writeLane(wave, to, lane, old);
    });
    if (returns)
      issueLoad(wave, space, to);
    else
      memory.issueStore(counter);
  };
}

Action decodeIn(Statement &statement, Space space, std::string_view name) {
  if (auto transpose = Transpose::parse(statement.name()))
    return decodeTransposingLoad(statement, *transpose);
  if (consumePrefix(name, "atomic_")) {
    auto operation = AtomicOperation::parse(name);
    return operation ? decodeAtomic(statement, space, *operation) : Action();
  }
  bool isLoad = consumePrefix(name, "load_");
  if (!isLoad && !consumePrefix(name, "store_"))
    return {};
  bool isAsync = consumePrefix(name, "async_to_lds_") ||
                 consumePrefix(name, "async_from_lds_");
  bool toLds = isLoad && (consumePrefix(name, "lds_") || statement.flag("lds"));
  std::optional<DataFormat> format = DataFormat::parse(name);
  if (!format)
    return {};
  if (isAsync)
    return (isLoad ? decodeAsyncLoad : decodeAsyncStore)(statement, *format);
  if (toLds)
    return decodeLoadToLds(statement, space, *format);
  return (isLoad ? decodeLoad : decodeStore)(statement, space, *format);
}

} // namespace

Action decodeGlobalAccess(Statement &statement) {
  std::string_view name = statement.name();
  for (auto [prefix, space] : {std::pair("global_", Space::Global),
                               {"buffer_", Space::Buffer},
                               {"flat_", Space::Flat},
                               {"scratch_", Space::Scratch}})
    if (consumePrefix(name, prefix)) {
      Action action = decodeIn(statement, space, name);
      if (action)
        statement.skipCachePolicy();
      return action;
    }
  return {};
}

Action decodeScalarLoad(Statement &statement) {
  std::string_view name = statement.name();
  if (!consumePrefix(name, "s_load_"))
    return {};
  std::optional<DataFormat> found = DataFormat::parse(name);
  if (!found)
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
    TensorAccess tensors(wave);
    const std::byte *data = wave.memory->forReading(address, format.bytes);
    if (tensors.watchesReads())
      tensors.read(address, format.bytes);
    wave.counts->globalBytesRead += format.bytes;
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
