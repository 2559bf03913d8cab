//===- Addressing.cpp - Where global and buffer accesses go ---------------===//

#include "Addressing.h"

namespace kernelgen::emu {
namespace {

struct Buffer {
  u64 base;
  /// An access is in range if it ends within this many bytes of the base.
  u64 limit;
};

Buffer readDescriptor(BufferFormat format, std::span<const u32> words) {
  auto field = [&](unsigned first, unsigned count) {
    return bitField(words, first, count);
  };
  bool isWide = format == BufferFormat::Gfx1250;
  Buffer buffer = isWide ? Buffer{field(0, 57), field(57, 45)}
                         : Buffer{field(0, 48), field(64, 32)};
  bool isSwizzled = isWide ? field(124, 1) : field(63, 1) || field(119, 1);
  if (isSwizzled || (format == BufferFormat::Gfx11 && field(62, 1)))
    unsupported("swizzled buffers");

  if (isWide && field(125, 1))
    buffer.limit = std::min(buffer.limit, field(108, 14));
  if (format != BufferFormat::Gfx11 || !buffer.limit)
    return buffer;
  // OOB_SELECT: only mode 3 checks an offset against the size.
  if (field(124, 2) == 0)
    buffer.limit = field(48, 14);
  else if (field(124, 2) != 3)
    buffer.limit = UINT64_MAX / 2;
  return buffer;
}

} // namespace

Addressing::Addressing(Statement &statement, Space space, unsigned bytes)
    : arch(&statement.arch()), kind(space), bytes(bytes),
      offset(statement.number("offset")),
      scale(statement.flag("scale_offset") ? bytes : 1) {}

void Addressing::takeVectorPart(Statement &statement) {
  if (kind == Space::Buffer && statement.flag("idxen"))
    unsupported("indexed buffers");
  bool mayBeAbsent = kind == Space::Scratch ||
                     (kind == Space::Buffer && !statement.flag("offen"));
  vectorPart = mayBeAbsent ? statement.operand(Type::B32, Slot::Src0)
                           : statement.vector(Slot::Src0);
}

void Addressing::takeScalarPart(Statement &statement) {
  if (kind != Space::Flat || statement.hasRegister())
    base = statement.scalar();
  if (kind != Space::Buffer)
    return;
  if (base.dwords != 4)
    unsupported("a buffer without a descriptor");
  scalarOffset = statement.scalar();
}

void Addressing::resolve(Wave &wave, LaneAddresses &lanes) const {
  if (kind == Space::Buffer)
    return resolveBuffer(wave, lanes);
  lanes.bytesInRange.fill(bytes);
  u64 start = wave.read(base) + offset;
  unsigned count = wave.lanes;
  const u32 *low = vectorPart.isVgpr() ? wave.vgpr(vectorPart) : nullptr;
  if (kind == Space::Scratch || !low)
    for (unsigned lane = 0; lane < count; ++lane)
      lanes.address[lane] =
          scratchAperture +
          static_cast<u32>(start + (low ? low[lane] * scale : 0));
  else if (vectorPart.dwords == 2)
    for (unsigned lane = 0; lane < count; ++lane)
      lanes.address[lane] = start + (u64{low[count + lane]} << 32 | low[lane]);
  else if (arch->hasSignedOffsets)
    for (unsigned lane = 0; lane < count; ++lane)
      lanes.address[lane] = start + signExtend(low[lane], 32) * scale;
  else
    for (unsigned lane = 0; lane < count; ++lane)
      lanes.address[lane] = start + low[lane];
}

void Addressing::resolveBuffer(Wave &wave, LaneAddresses &lanes) const {
  BufferFormat format = arch->bufferFormat;
  auto [start, limit] =
      readDescriptor(format, std::span(wave.sgprs).subspan(base.index, 4));
  u64 scalar = static_cast<u32>(wave.read(scalarOffset));
  // Each dword is checked by itself. gfx9 checks only where it starts, and
  // leaves out the scalar offset.
  unsigned unit = std::min(bytes, 4U);
  if (format == BufferFormat::Gfx9)
    limit += unit - 1 + scalar;
  u64 wrap = lowBits(format == BufferFormat::Gfx1250 ? 64 : 32);

  const u32 *offsets = vectorPart.isVgpr() ? wave.vgpr(vectorPart) : nullptr;
  for (unsigned lane = 0; lane < wave.lanes; ++lane) {
    u64 total = (((offsets ? offsets[lane] : 0) + offset) & wrap) + scalar;
    u64 room = limit - std::min(limit, total);
    lanes.address[lane] = start + total;
    lanes.bytesInRange[lane] = std::min<u64>(room, bytes) & -unit;
  }
}

} // namespace kernelgen::emu
