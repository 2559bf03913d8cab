//===- TensorMover.cpp - Descriptors of the tensor data mover -------------===//
//
// The bits are those of section 10.11.4 of the CDNA5 manual. They are packed
// here because MLIR 22's own ops leave 16-bit gathers switched off.
//
//   group 0   flags | LDS address | 57-bit global address, and the type
//   group 1   element size and padding | bounds | tile size | row stride
//   groups 2 and 3   a gather's row indices
//
//===----------------------------------------------------------------------===//

#include "../RolledLoop.h"
#include "AMDGPULowering.h"

#include "kernelgen/Dialect/Facts.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"

using namespace mlir;

namespace kernelgen {
namespace {

constexpr uint32_t activeFlag = 1, wideIndicesFlag = 1U << 30,
                   gatherFlag = 1U << 31;
constexpr int64_t imageType = std::numeric_limits<int64_t>::min();
constexpr unsigned ldsAddressWord = 1, tileRowsWord = 4;
constexpr unsigned indexWords = 8;
/// The most that s_wait_tensorcnt can name.
constexpr unsigned maxWaitCount = 63;

uint32_t flagsOf(kg::DescriptorType type) {
  if (!type.getGatherRows())
    return activeFlag;
  return activeFlag | gatherFlag |
         (type.getGatherRows() == kg::maxGatherRows ? 0 : wideIndicesFlag);
}

/// Word 0 of group 1. The padding follows each row.
uint32_t formatOf(kg::SharedType tile) {
  int64_t bytes = kg::elementBytesOf(tile);
  uint32_t word = log2Of(bytes) << 16;
  if (int64_t padding = tile.getSwizzle().padding * bytes)
    word |= 1U << 20 | log2Of(tile.getShape()[Col] * bytes / 8) << 22 |
            (padding / 4 - 1) << 25;
  return word;
}

/// What a descriptor was before it was advanced.
Value originOf(Value descriptor) {
  while (auto advance = descriptor.getDefiningOp<kg::AdvanceOp>())
    descriptor = advance.getDescriptor();
  return descriptor;
}

/// Unless it is, a gather's counts are in vector registers, and LLVM aborts on
/// asm that asks for them in scalar ones.
bool isPinned(Value descriptor) {
  while (auto carried = dyn_cast<BlockArgument>(descriptor))
    descriptor = cast<scf::ForOp>(carried.getOwner()->getParentOp())
                     .getTiedLoopInit(carried)
                     ->get();
  return descriptor.getDefiningOp<kg::UniformOp>();
}

/// Whether more than `most` transfers may be pending, as far as waits tell,
/// when `issue` starts.
bool followsUnawaited(kg::IssueOp issue, unsigned most) {
  auto issues = [](Operation *op) {
    return op->walk([](kg::IssueOp) { return WalkResult::interrupt(); })
        .wasInterrupted();
  };
  for (Operation *op = issue; !isa<kg::KernelOp>(op); op = op->getParentOp()) {
    for (Operation *before = op; (before = before->getPrevNode());) {
      if (auto wait = dyn_cast<kg::WaitOp>(before);
          wait && wait.getPending() <= most)
        return false;
      if (issues(before))
        return true;
    }
    if (isa<scf::ForOp>(op->getParentOp()))
      return true;
  }
  return false;
}

} // namespace

/// One wave's state. Its gathers share groups 0 and 1, and patch them.
struct AMDGPULowering::Descriptor {
  struct Gather {
    Value lowIndices, highIndices, count;
  };

  Descriptor() = default;
  explicit Descriptor(ArrayRef<Value> values)
      : group0(values[0]), group1(values[1]), rowBytes(values[2]),
        left{values[3], values[4]} {
    for (size_t i = 5; i < values.size(); i += 3)
      gathers.push_back({values[i], values[i + 1], values[i + 2]});
  }

  Values flatten() const {
    Values values{group0, group1, rowBytes, left[Row], left[Col]};
    for (const Gather &gather : gathers)
      values.append({gather.lowIndices, gather.highIndices, gather.count});
    return values;
  }

  /// Starts its one transfer, or that gather.
  void start(ImplicitLocOpBuilder &builder, unsigned gather,
             uint32_t policy) const {
    if (gathers.empty())
      ROCDL::TensorLoadToLDSD2Op::create(builder, group0, group1, policy,
                                         nullptr, nullptr, nullptr);
    else
      ROCDL::TensorLoadToLDSOp::create(
          builder, group0, group1, gathers[gather].lowIndices,
          gathers[gather].highIndices, policy, nullptr, nullptr, nullptr);
  }

  Value group0, group1, rowBytes;
  /// By Axis: what remains of the view from the tile's origin on.
  std::array<Value, 2> left;
  SmallVector<Gather> gathers;
};

Value AMDGPULowering::withElement(Value vector, unsigned index, Val element) {
  Value value = element.as(builder, kg::elementOf(vector.getType()));
  return LLVM::InsertElementOp::create(builder, vector, value,
                                       i32(index).value());
}

/// Bounds count from the tile's origin, in words 1 to 3 of group 1.
void AMDGPULowering::setBounds(Descriptor &descriptor,
                               kg::DescriptorType type) {
  Point tile = type.getTile().getShape();
  Val cols = type.getColsInside() ? i32(tile[Col])
                                  : max(wrap(descriptor.left[Col]), 0);
  Val rows = type.getRowsInside() && !type.getGatherRows()
                 ? i32(tile[Row])
                 : max(wrap(descriptor.left[Row]), 0);
  Value &words = descriptor.group1;
  words = withElement(words, 1, cols << 16);
  words = withElement(words, 2, (cols >> 16) | (rows << 16));
  words = withElement(words, 3, (rows >> 16) | (tile[Col] << 16));
}

void AMDGPULowering::describeGathers(kg::DescriptorOp op,
                                     Descriptor &descriptor) {
  unsigned rows = op.getType().getGatherRows();
  for (unsigned t = 0; t < op.getType().getTransfers(kernel.getWaves()); ++t) {
    auto index = [&](unsigned i) {
      return wrap(registersOf(op.getRow()).at(builder, t * rows + i));
    };
    // Pinned indices are paired first, to take half the scalar registers.
    auto pair = [&](unsigned i) {
      auto low = index(i).value().getDefiningOp<ROCDL::ReadfirstlaneOp>();
      auto high = index(i + 1).value().getDefiningOp<ROCDL::ReadfirstlaneOp>();
      return low && high
                 ? uniform(wrap(low.getSrc()) | (wrap(high.getSrc()) << 16))
                 : index(i) | (index(i + 1) << 16);
    };
    Values words(indexWords, i32(0).value());
    for (unsigned i = 0; i < std::min(rows, indexWords); ++i)
      words[i] = (rows > indexWords ? pair(2 * i) : index(i)).value();
    Registers indices(words);
    descriptor.gathers.push_back({indices.slice(0, 4).pack(builder),
                                  indices.slice(4, 4).pack(builder),
                                  registersOf(op.getValid()).at(builder, t)});
  }
}

Val AMDGPULowering::copiesTwin() { return wave >= kernel.getWaves() / 2; }

/// All but the number of rows in a transfer, and a gather's indices.
AMDGPULowering::Descriptor AMDGPULowering::describe(kg::DescriptorType type,
                                                    Value start, Val stride,
                                                    std::array<Val, 2> left) {
  Descriptor descriptor;
  descriptor.rowBytes = (stride * kg::elementBytesOf(type.getTile())).value();
  descriptor.left = {left[Row].value(), left[Col].value()};
  Val address =
      wrap(LLVM::PtrToIntOp::create(builder, builder.getI64Type(), start));

  auto zeros = [&](Type element, int64_t count) -> Value {
    return LLVM::ZeroOp::create(builder, VectorType::get(count, element));
  };
  Value halves = withElement(zeros(builder.getI64Type(), 2), 0, flagsOf(type));
  descriptor.group0 = bitcast(withElement(halves, 1, address | imageType),
                              VectorType::get(4, builder.getI32Type()));

  Value &words = descriptor.group1 = zeros(builder.getI32Type(), 8);
  words = withElement(words, 0, i32(int32_t(formatOf(type.getTile()))));
  setBounds(descriptor, type);
  words = withElement(words, 5, stride);
  words = withElement(words, 6, (stride >> 32) & 0xffff);
  return descriptor;
}

void AMDGPULowering::lower(kg::DescriptorOp op) {
  kg::DescriptorType type = op.getType();
  auto view = op.getView().getDefiningOp<kg::ViewOp>();
  int64_t bytes = kg::elementBytesOf(view.getType());
  unsigned waves = kernel.getWaves() / (op.getTwin() ? 2 : 1);
  int64_t stripe = type.getTile().getShape()[Row] / waves;
  Val rank = op.getTwin() ? wave % waves : wave;
  Val row = type.getGatherRows() ? i32(0) : number(op.getRow()) + rank * stripe;
  Val col = number(op.getCol());

  std::array left{number(view.getRows()) - row, number(view.getCols()) - col};
  Value start = offsetBy(baseOf(view),
                         (startOf(view, row) + col.to(DataType::I64)) * bytes);
  if (op.getTwin())
    start =
        offsetBy(start, select(copiesTwin(), number(op.getTwin()) * bytes, 0));
  Descriptor descriptor = describe(type, start, number(view.getStride()), left);
  if (type.getGatherRows())
    describeGathers(op, descriptor);
  descriptor.group1 = withElement(descriptor.group1, tileRowsWord,
                                  descriptor.gathers.empty()
                                      ? i32(stripe)
                                      : wrap(descriptor.gathers.front().count));
  parts[op] = descriptor.flatten();
}

/// A transfer takes rows of one page, or gathers pages of one row. Bounds hold
/// only for indices that ascend, so there rows past the end repeat the last.
void AMDGPULowering::movePages(kg::LoadToSharedOp op) {
  auto view = op.getMemory().getDefiningOp<kg::ViewOp>();
  kg::SharedType tile = op.getSlot().getType();
  unsigned waves = kernel.getWaves();
  int64_t stripe = tile.getShape()[Row] / waves;
  int64_t rows =
      kg::rowsPerTransfer(op.getPlace(), tile, waves, /*gathers=*/true);
  bool gathers = rows > kg::rowsInOnePage(op.getPlace(), stripe);
  auto type =
      kg::DescriptorType::get(builder.getContext(), tile, gathers ? rows : 0,
                              op.getRowsInside(), op.getColsInside());
  Val col = number(op.getCol()), end = number(view.getRows());
  uint32_t policy = op.getNontemporal() ? target.arch().nontemporalPolicy : 0;

  auto transfer = [&](Val first) {
    Val top = wave * stripe + first, row = number(op.getRow()) + top;
    Val element = col.to(DataType::I64) + (gathers ? 0 : startOf(view, row));
    Descriptor descriptor = describe(
        type, offsetBy(baseOf(view), element * kg::elementBytesOf(tile)),
        number(gathers ? Value(view.getPageStride()) : view.getStride()),
        {gathers ? number(view.getPageCount()) : end - row,
         number(view.getCols()) - col});
    Value landing = LLVM::PtrToIntOp::create(
        builder, builder.getI32Type(),
        addressIn(op.getSlot(), top * tile.getRowBytes()));
    descriptor.group0 =
        withElement(descriptor.group0, ldsAddressWord, wrap(landing));
    descriptor.group1 = withElement(descriptor.group1, tileRowsWord, i32(rows));
    if (gathers) {
      Values pages(indexWords, i32(0).value());
      for (int64_t i = 0; i < rows; ++i)
        pages[i] =
            pageOf(view, op.getRowsInside() ? row + i : min(row + i, end - 1))
                .value();
      descriptor.gathers.push_back(
          {Registers(pages).slice(0, 4).pack(builder),
           Registers(pages).slice(4, 4).pack(builder)});
    }
    if (std::optional<unsigned> most = target.arch().errata.maxPendingTransfers)
      ROCDL::WaitTensorcntOp::create(builder, *most);
    descriptor.start(builder, 0, policy);
    // Several descriptors at once would not fit the scalar registers.
    ROCDL::SchedBarrier::create(builder, 0);
  };
  // LLVM would keep the page of every transfer, for the tile that shares them.
  constexpr int64_t mostUnrolled = 2;
  if (stripe > mostUnrolled * rows || (gathers && stripe > rows))
    return buildRolledLoop(builder, i32(0).value(), i32(stripe).value(),
                           i32(rows).value(),
                           [&](Value first) { transfer(wrap(first)); });
  for (int64_t first = 0; first < stripe; first += rows)
    transfer(i32(first));
}

void AMDGPULowering::lower(kg::AdvanceOp op) {
  kg::DescriptorType type = op.getType();
  Descriptor descriptor(parts.at(op.getDescriptor()));
  Val rows = number(op.getRows()), cols = number(op.getCols());

  // The type's bits lie above the address, where no carry reaches.
  Value halves =
      bitcast(descriptor.group0, VectorType::get(2, builder.getI64Type()));
  Val address = wrap(Registers(halves).at(builder, 1)) +
                rows.to(DataType::I64) * wrap(descriptor.rowBytes) +
                cols.to(DataType::I64) * kg::elementBytesOf(type.getTile());
  descriptor.group0 =
      bitcast(withElement(halves, 1, address), descriptor.group0.getType());

  std::array before = descriptor.left;
  if (!type.getRowsInside())
    descriptor.left[Row] = (wrap(before[Row]) - rows).value();
  if (!type.getColsInside())
    descriptor.left[Col] = (wrap(before[Col]) - cols).value();
  if (descriptor.left != before)
    setBounds(descriptor, type);
  parts[op] = descriptor.flatten();
}

void AMDGPULowering::lower(kg::IssueOp op) {
  kg::DescriptorType type = op.getDescriptor().getType();
  Descriptor descriptor(parts.at(op.getDescriptor()));
  unsigned transfers = type.getTransfers(kernel.getWaves());
  unsigned waves = kernel.getWaves() / (op.getTwin() ? 2 : 1);
  int64_t stripeBytes = type.getTile().getSlotBytes() / waves;
  Val within = wave * stripeBytes;
  if (Value twin = op.getTwin())
    within = wave % waves * stripeBytes +
             select(copiesTwin(), number(twin) - number(op.getSlot()), 0);
  Val stripe = wrap(LLVM::PtrToIntOp::create(builder, builder.getI32Type(),
                                             addressIn(op.getSlot(), within)));
  uint32_t policy = op.getNontemporal() ? target.arch().nontemporalPolicy : 0;

  // A descriptor that a loop carries is patched where it lies, and goes on with
  // the patches. LLVM would keep the original, and copy it for each transfer.
  auto carried = dyn_cast<BlockArgument>(originOf(op.getDescriptor()));
  bool inPlace = carried && carried.getOwner() == op->getBlock() &&
                 (transfers == 1 || isPinned(carried));
  // Outside a loop it would keep such copies from one step's gathers for the
  // next one's.
  auto built = op.getDescriptor().getDefiningOp<kg::DescriptorOp>();
  bool hidesPatches =
      inPlace || (built && transfers > 1 &&
                  built.getValid().getDefiningOp<kg::UniformOp>());
  auto patch = [&](Value &group, unsigned word, Val value) {
    group = withElement(group, word, value);
    if (hidesPatches)
      group = opaqueScalar(group);
  };

  for (unsigned t = 0; t < transfers; ++t) {
    // Going on from the patched word leaves LLVM no use for the group as it
    // was.
    if (t > 0)
      stripe = wrap(Registers(descriptor.group0).at(builder, ldsAddressWord)) +
               stripeBytes / transfers;
    patch(descriptor.group0, ldsAddressWord, stripe);
    if (transfers > 1)
      patch(descriptor.group1, tileRowsWord, wrap(descriptor.gathers[t].count));
    if (std::optional<unsigned> most = target.arch().errata.maxPendingTransfers;
        most && (t > 0 || followsUnawaited(op, *most)))
      ROCDL::WaitTensorcntOp::create(builder, *most);
    descriptor.start(builder, t, policy);
  }
  if (inPlace)
    parts[op.getDescriptor()] = descriptor.flatten();
}

void AMDGPULowering::lower(kg::WaitOp op) {
  if (target.arch().staging == Staging::Direct)
    return awaitDirectLoads(op.getPending());
  ROCDL::WaitTensorcntOp::create(builder,
                                 std::min(op.getPending(), maxWaitCount));
}

void AMDGPULowering::lower(kg::UniformOp op) {
  if (kg::isTile(op.getType())) {
    Registers source = registersOf(op.getValue());
    Values values;
    for (unsigned i = 0; i < source.size(); ++i)
      values.push_back(uniform(wrap(source.at(builder, i))).value());
    tiles[op] = Registers(values);
    return;
  }
  // readfirstlane of a constant folds away, so it could not pin these.
  Descriptor descriptor(parts.at(op.getValue()));
  descriptor.group0 = opaqueScalar(descriptor.group0);
  descriptor.group1 = opaqueScalar(descriptor.group1);
  parts[op] = descriptor.flatten();
}

} // namespace kernelgen
