//===- Accesses.cpp - Loads, stores and atomics ---------------------------===//

#include "Access.h"
#include "LaneLowering.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

#include <map>

using namespace mlir;

namespace kernelgen {
namespace {

std::optional<int64_t> constantOf(Value value) {
  APInt constant;
  if (!matchPattern(value, m_ConstantInt(&constant)))
    return std::nullopt;
  return constant.getSExtValue();
}

} // namespace

Value both(ImplicitLocOpBuilder &builder, Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return (Val(builder, a) & Val(builder, b)).value();
}

Value LaneLowering::offsetBy(Value pointer, Val bytes) {
  Value offset =
      bytes.value() ? bytes.value() : bytes.as(builder, builder.getI32Type());
  if (constantOf(offset) == 0)
    return pointer;
  return LLVM::GEPOp::create(builder, pointer.getType(), builder.getI8Type(),
                             pointer, ValueRange(offset));
}

Value LaneLowering::baseOf(kg::ViewOp view) {
  return offsetBy(number(view.getBase()).value(),
                  number(view.getOffset()) *
                      kg::elementBytesOf(view.getType()));
}

/// The slot comes last, since it alone changes in a loop.
Value LaneLowering::addressIn(Value shared, Val offset) {
  return offsetBy(offsetBy(sharedBase, number(shared) + offset),
                  wrap(parts.at(shared).back()));
}

/// Where an element lies does not matter, so the slot is taken as flat.
void LaneLowering::lower(kg::ScrubOp op) {
  constexpr int64_t bytes = 4;
  kg::SharedType type = op.getTile().getType();
  // An element is not finite if those of its bits have that value.
  int64_t bits = kg::elementOf(type).isBF16() ? 0x7f80 : 0x7c00, value = bits;
  if (op.getCoding())
    std::tie(bits, value) = op.getCoding() == "e4m3" ? std::pair(0x7f, 0x7f)
                                                     : std::pair(0xff, 0x80);
  int width = 8 * kg::elementBytesOf(type);
  int64_t stride = bytes * kernel.getWaves() * target.arch().waveSize;
  int64_t size = type.getSlotBytes();
  auto scrubWord = [&](Val offset) {
    Value address = addressIn(op.getTile(), offset);
    Val word = wrap(
        LLVM::LoadOp::create(builder, builder.getI32Type(), address, bytes));
    for (int shift = 0; shift < 32; shift += width)
      word = select((word & int32_t(bits << shift)) == int32_t(value << shift),
                    word & int32_t(~(((1U << width) - 1) << shift)), word);
    LLVM::StoreOp::create(builder, word.value(), address, bytes);
    return Values();
  };
  int64_t whole = size / stride * stride;
  scf::ForOp::create(builder, i32(0).value(), i32(whole).value(),
                     i32(stride).value(), {},
                     [&](OpBuilder &, Location, Value start, ValueRange) {
                       scrubWord(wrap(start) + thread * bytes);
                       scf::YieldOp::create(builder);
                     });
  if (whole < size)
    guarded((thread * bytes < size - whole).value(),
            [&] { return scrubWord(thread * bytes + whole); });
  barrier();
}

Val LaneLowering::ownsElements(const Layout &layout) {
  int64_t copies = 0;
  for (auto [i, bit] :
       llvm::enumerate(llvm::concat<const TileBit>(layout.lanes, layout.waves)))
    copies |= int64_t{!bit.axis} << i;
  return (thread & copies) == 0;
}

//===----------------------------------------------------------------------===//
// Cutting an access into pieces
//===----------------------------------------------------------------------===//

Access LaneLowering::planAccess(const kg::Place &place, Type data,
                                int64_t maxWidth, Val down) {
  Access access{.place = place};
  if (kg::isTile(data))
    access.layout = kg::layoutOf(data);
  const Layout &layout = access.layout;
  int64_t width =
      std::min({layout.vectorWidth(Col), kg::alignedWidth(place), maxWidth});
  if (place.isIndexed(Row) &&
      kg::shapeOf(place.coordinates[Row].getType())[Col] > 1)
    width = 1;
  access.vector = packedType(kg::elementOf(data), width);
  std::vector<Run> runs = layout.runs(Col, width);
  for (const Run &run : runs)
    access.pieces.push_back({.registers = run.registers});

  auto view = place.memory.getDefiningOp<kg::ViewOp>();
  for (Axis axis : bothAxes) {
    Value given = place.coordinates[axis];
    bool isIndexed = place.isIndexed(axis);
    Val origin = access.origin[axis] =
        isIndexed ? i32(0) : number(given) + (axis == Row ? down : 0);
    Val extent = view ? number(view.getExtent(axis))
                      : i32(kg::shapeOf(place.memory.getType())[axis]);
    // Keys and values would share their rows' masks, which take many registers.
    if (view && view.getTable() && axis == Row && !place.inside[Row])
      extent = anew(extent);
    std::optional<int64_t> start = constantOf(origin.value());
    std::optional<int64_t> end = constantOf(extent.value());
    bool isInside =
        place.inside[axis] || (!isIndexed && start && end && *start >= 0 &&
                               *start + layout.shape()[axis] <= *end);

    // Pieces that share a row or a column share its coordinate.
    std::map<int64_t, Coordinate> known;
    Val part = isIndexed ? Val() : threadPart(layout, axis);
    for (auto [run, piece] : llvm::zip(runs, access.pieces)) {
      int64_t key = isIndexed ? kg::layoutOf(given).registerAt(run.start)
                              : run.start[axis];
      auto [entry, isNew] = known.try_emplace(key);
      Coordinate &coordinate = entry->second;
      if (isNew) {
        coordinate = isIndexed
                         ? Coordinate{wrap(registersOf(given).at(builder, key))}
                         : Coordinate{part, key};
        if (!isInside)
          coordinate.inBounds =
              inRange(origin + coordinate.varying + coordinate.fixed, extent)
                  .value();
      }
      piece.coordinates[axis] = coordinate;
    }
  }
  if (kg::pagedViewOf(place))
    cutIntoRuns(access, view);
  return access;
}

void LaneLowering::lowerTransposed(kg::LoadOp op,
                                   const kg::TransposedLoad &layouts) {
  Access access = planAccess(
      op.getPlace(), kg::tileType(layouts.read, kg::elementOf(op.getType())),
      target.arch().transposingRead.width());
  Registers held = Registers::unset(layouts.held.registerCount());
  for (auto [piece, address] :
       llvm::zip(access.pieces, sharedAddresses(access)))
    held.set(piece.registers, readTransposed(address, access.vector));
  TileBits order = kg::layoutOf(op).registers;
  SmallVector<unsigned> indices;
  for (unsigned i = 0; i < held.size(); ++i)
    indices.push_back(layouts.held.registerAt(positionOf(order, i)));
  tiles[op] = held.pick(indices);
}

void LaneLowering::lower(kg::LoadOp op) {
  if (std::optional<kg::TransposedLoad> layouts = kg::asTransposedLoad(op))
    return lowerTransposed(op, *layouts);
  Access access = planAccess(op.getPlace(), op.getType());
  access.data = Registers::unset(access.layout.registerCount());
  perform(access);
  if (kg::isTile(op.getType()))
    tiles[op] = access.data;
  else
    parts[op] = {access.data.pack(builder)};
}

void LaneLowering::lowerWrite(const kg::Place &place, Value tile,
                              bool isAtomic) {
  Access access = planAccess(place, tile.getType());
  access.kind = isAtomic ? Access::Kind::Atomic : Access::Kind::Store;
  access.data = registersOf(tile);
  if (Value owns = ownsElements(access.layout).value(); !constantOf(owns))
    access.isOwner = owns;
  Block &block = *builder.getInsertionBlock();
  Block::iterator before = std::prev(block.end());
  perform(access);
  if (isa<kg::ViewType>(place.memory.getType()))
    for (Operation &op : llvm::make_range(std::next(before), block.end()))
      if (!isPure(&op))
        globalWrites.insert(&op);
}

//===----------------------------------------------------------------------===//
// Pointers and branches
//===----------------------------------------------------------------------===//

LaneLowering::Values LaneLowering::globalAddresses(const Access &access) {
  auto view = access.place.memory.getDefiningOp<kg::ViewOp>();
  int64_t bytes = kg::elementBytesOf(view.getType());
  Value base = baseOf(view);
  Values addresses;
  for (const Access::Piece &piece : access.pieces) {
    auto [row, col] = piece.coordinates;
    Val rows = (access.origin[Row] + row.varying + row.fixed).to(DataType::I64);
    Val cols = (access.origin[Col] + col.varying).to(DataType::I64);
    Value start =
        offsetBy(offsetBy(base, row.run.value() ? row.run * bytes : 0),
                 (rows * number(view.getStride()) + cols) * bytes);
    addresses.push_back(offsetBy(start, col.fixed * bytes));
  }
  return addresses;
}

LaneLowering::Values LaneLowering::sharedAddresses(const Access &access) {
  auto type = cast<kg::SharedType>(access.place.memory.getType());
  Swizzle swizzle = type.getSwizzle();
  int64_t bytes = kg::elementBytesOf(type);

  // With constant, aligned origins, a position's constant bits and its thread's
  // bits do not overlap. Then only the column bits that threads change need an
  // XOR at run time, and all others become the instruction's offset.
  Point origin{};
  bool isSeparable = true;
  for (Axis axis : bothAxes) {
    std::optional<int64_t> start = constantOf(access.origin[axis].value());
    isSeparable &= !access.place.isIndexed(axis) && start &&
                   *start % access.layout.shape()[axis] == 0;
    origin[axis] = start.value_or(0);
  }
  int64_t threadBits = 0;
  for (TileBit bit :
       llvm::concat<const TileBit>(access.layout.lanes, access.layout.waves)) {
    auto [row, col] = positionOf({bit}, 1);
    threadBits |= col | swizzle.flipsOf(row);
  }

  std::map<int64_t, Value> starts;
  int64_t panel = swizzle.panelWidth(type.getShape());
  Swizzle unflipped{swizzle.padding, {}, swizzle.panel};
  auto locate = [&](Val row, Val col) {
    for (auto [bit, flip] : llvm::enumerate(swizzle.flips))
      col = col ^ (((row >> bit) & 1) * flip);
    if (panel == type.getShape()[Col])
      return addressIn(access.place.memory,
                       row * type.getRowBytes() + col * bytes);
    row = row + col / panel * type.getShape()[Row];
    return addressIn(access.place.memory, (row * panel + col % panel) * bytes);
  };
  Values addresses;
  for (const Access::Piece &piece : access.pieces) {
    auto [row, col] = piece.coordinates;
    if (!isSeparable) {
      addresses.push_back(locate(access.origin[Row] + row.varying + row.fixed,
                                 access.origin[Col] + col.varying + col.fixed));
      continue;
    }
    int64_t fixedRow = origin[Row] + row.fixed;
    int64_t fixedCol = (origin[Col] + col.fixed) ^ swizzle.flipsOf(fixedRow);
    Value &start = starts[fixedCol & threadBits];
    if (!start)
      start = locate(row.varying, col.varying ^ (fixedCol & threadBits));
    addresses.push_back(offsetBy(
        start, bytes * unflipped.offsetOf({fixedRow, fixedCol & ~threadBits},
                                          type.getShape())));
  }
  return addresses;
}

/// Runs `body` where the condition holds. Elsewhere its results are zero.
LaneLowering::Values LaneLowering::guarded(Value condition,
                                           function_ref<Values()> body) {
  Values results;
  auto thenBody = [&](OpBuilder &, Location) {
    results = body();
    scf::YieldOp::create(builder, results);
  };
  auto elseBody = [&](OpBuilder &, Location) {
    scf::YieldOp::create(
        builder, llvm::map_to_vector(results, [&](Value result) -> Value {
          return LLVM::ZeroOp::create(builder, result.getType());
        }));
  };
  return scf::IfOp::create(builder, condition, thenBody, elseBody).getResults();
}

/// Returns what a load reads.
Value LaneLowering::accessAt(const Access &access, Value address, Value data) {
  auto view = access.place.memory.getDefiningOp<kg::ViewOp>();
  int64_t width = access.pieces.front().registers.size();
  int64_t bytes = kg::elementBytesOf(access.vector);
  bool nontemporal = access.place.nontemporal;
  if (nontemporal && view && access.kind != Access::Kind::Atomic &&
      accessOnce(address, access.vector, data))
    return access.kind == Access::Kind::Load ? data : Value();
  if (access.kind == Access::Kind::Load)
    // An invariant load from a uniform address can use the scalar cache.
    return LLVM::LoadOp::create(builder, access.vector, address, width * bytes,
                                /*isVolatile=*/false, nontemporal,
                                /*isInvariant=*/view &&
                                    !overlapsEarlierKernel() &&
                                    kg::isReadOnly(view));
  if (access.kind == Access::Kind::Store) {
    LLVM::StoreOp::create(builder, data, address, width * bytes,
                          /*isVolatile=*/false, nontemporal);
    return {};
  }
  Registers addends(data);
  int64_t step = std::min(4 / bytes, width);
  for (int64_t i = 0; i < width; i += step) {
    Value at = offsetBy(address, i * bytes);
    addAtomically(at, addends.slice(i, step).pack(builder));
  }
  return {};
}

void LaneLowering::perform(Access &access) {
  bool isGlobal = isa<kg::ViewType>(access.place.memory.getType());
  if (isGlobal && accessThroughBuffer(access))
    return;
  Values addresses =
      isGlobal ? globalAddresses(access) : sharedAddresses(access);

  // Pieces with the same bounds checks share one branch.
  llvm::MapVector<std::pair<Value, Value>, SmallVector<size_t>> groups;
  for (auto [i, piece] : llvm::enumerate(access.pieces))
    groups[{piece.coordinates[Row].inBounds, piece.coordinates[Col].inBounds}]
        .push_back(i);

  bool isLoad = access.kind == Access::Kind::Load;
  for (auto &[checks, group] : groups) {
    auto accessGroup = [&, &group = group] {
      Values loaded;
      for (size_t i : group) {
        Value data =
            isLoad ? Value()
                   : access.data.pick(access.pieces[i].registers).pack(builder);
        if (Value result = accessAt(access, addresses[i], data))
          loaded.push_back(result);
      }
      return loaded;
    };
    Value condition = both(builder, access.isOwner,
                           both(builder, checks.first, checks.second));
    Values loaded = condition ? guarded(condition, accessGroup) : accessGroup();
    for (auto [i, value] : llvm::zip(group, loaded))
      access.data.set(access.pieces[i].registers, value);
  }
}

} // namespace kernelgen
