//===- Matrix.cpp - wgmma -------------------------------------------------===//
//
// Here `first` and `second` are the instruction's operands, of 64 rows and of
// up to 256. A descriptor names a shared operand: its address, the steps
// between groups of 8 rows and between panels, and its swizzle (PTX manual,
// "Matrix Descriptor Format").
//
//===----------------------------------------------------------------------===//

#include "NVPTXLowering.h"

#include "kernelgen/Support/Error.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen {
namespace {

constexpr int64_t firstRows = 64, mostSecondRows = 256;
/// A descriptor counts in these.
constexpr int64_t unitBytes = 16;

/// A shared operand, as it lies in memory.
struct Stored {
  explicit Stored(Value operand) : tile(operand) {
    while (auto transpose = tile.getDefiningOp<kg::TransposeOp>()) {
      tile = transpose.getSource();
      isTransposed = !isTransposed;
    }
  }

  kg::SharedType type() const { return cast<kg::SharedType>(tile.getType()); }
  int64_t panel() const { return type().getSwizzle().panel; }

  /// The bytes from the tile's start to a row and depth of the operand.
  template <typename Number>
  Number offsetOf(Number row, Number depth) const {
    if (isTransposed)
      std::swap(row, depth);
    return ((depth / panel() * type().getShape()[Row] + row) * panel() +
            depth % panel()) *
           kg::elementBytesOf(type());
  }

  int64_t descriptorBits() const {
    int64_t rowBytes = panel() * kg::elementBytesOf(type());
    int64_t panelStep = type().getShape()[Row] * rowBytes,
            groupStep = 8 * rowBytes;
    // Rows of 128, 64 and 32 bytes are modes 1 to 3. Without a swizzle, the two
    // steps change places.
    uint64_t mode = (8 - log2Of(rowBytes)) % 4;
    if (mode == 0)
      std::swap(panelStep, groupStep);
    return static_cast<int64_t>(mode << 62) | groupStep / unitBytes << 32 |
           panelStep / unitBytes << 16;
  }

  Value tile;
  bool isTransposed = false;
};

bool isZero(Value tile) {
  auto broadcast = tile.getDefiningOp<kg::BroadcastOp>();
  Value number = broadcast ? broadcast.getSource() : tile;
  return matchPattern(number, m_PosZeroFloat()) ||
         matchPattern(number, m_Zero());
}

/// Whether one instruction can do both: they share `a`, and the second `b` lies
/// right behind the first.
bool canJoin(kg::MmaOp op, kg::MmaOp next) {
  auto slice = op.getB().getDefiningOp<kg::SliceOp>();
  auto other = next.getB().getDefiningOp<kg::SliceOp>();
  if (!slice || !other || op.getA() != next.getA() ||
      op.getOperandTypes() != next.getOperandTypes() ||
      next.getAccumulator() == op || slice.getSlot() != other.getSlot() ||
      op.findAtom()->firstSide() != MmaSide::A ||
      isZero(op.getAccumulator()) != isZero(next.getAccumulator()))
    return false;
  auto ring = slice.getRing().getDefiningOp<kg::AllocOp>();
  auto behind = other.getRing().getDefiningOp<kg::AllocOp>();
  kg::SharedType tile = slice.getType();
  return tile.getSwizzle().panel == tile.getShape()[Col] &&
         2 * tile.getShape()[Row] <= mostSecondRows &&
         positionOf(kg::layoutOf(op).waves, ~0U)[Col] == 0 &&
         ring.getStride() == behind.getStride() &&
         *ring.getOffset() + tile.getSlotBytes() == behind.getOffset();
}

/// The sums of the product just before, if nothing needs them any more. Unless
/// a new sum is given their very registers, ptxas keeps both at once, and
/// spills.
Value spentSums(kg::MmaOp op) {
  for (Operation *before = op->getPrevNode(); before && !isa<kg::MmaOp>(before);
       before = before->getPrevNode())
    if (isa<kg::AwaitOp>(before))
      for (Value sums : before->getResults())
        if (sums.getType() == op.getType() &&
            llvm::all_of(sums.getUsers(), [&](Operation *user) {
              return user->getBlock() == op->getBlock() &&
                     user->isBeforeInBlock(op);
            }))
          return sums;
  return {};
}

/// Where each group of four waves starts.
Layout groupsOf(const Layout &layout) {
  Layout groups{{}, {}, layout.waves};
  groups.waves[0] = groups.waves[1] = {};
  return groups;
}

std::string listOf(size_t first, size_t count) {
  return "{" +
         llvm::join(llvm::map_range(llvm::seq(first, first + count),
                                    [](size_t i) { return strCat('$', i); }),
                    ", ") +
         "}";
}

} // namespace

/// `ops` is one product, or two that can be joined. The second operand's rows
/// from `wanted` on may be left out.
void NVPTXLowering::multiply(ArrayRef<kg::MmaOp> ops, int64_t wanted) {
  kg::MmaOp op = ops.front();
  const MatrixAtom &atom = *op.findAtom();
  bool isTurned = atom.firstSide() == MmaSide::B;
  Value first = isTurned ? op.getB() : op.getA();
  Value second = isTurned ? op.getA() : op.getB();
  Layout layout = kg::layoutOf(op);
  if (isTurned)
    layout = layout.transposed();
  // The instruction's own order of registers, for all the columns that it can
  // take.
  TileBits order =
      (isTurned ? atom.result.transposed() : atom.result).registers;
  int64_t width = 8;
  for (; width < mostSecondRows &&
         llvm::is_contained(layout.registers, TileBit::col(log2Of(width)));
       width *= 2)
    order.push_back(TileBit::col(log2Of(width)));

  Layout group = groupsOf(layout);
  auto describe = [&](Value operand, Axis axis) {
    Stored stored(operand);
    Val start = sharedOffset(addressIn(
        stored.tile, stored.offsetOf(threadPart(group, axis), i32(0))));
    return (start / unitBytes).to(DataType::I64) | stored.descriptorBits();
  };
  bool inRegisters = kg::isTile(first.getType());
  Val firstStart = inRegisters ? Val() : describe(first, Row);
  Val secondStart = describe(second, Col);
  // LLVM would lift each step's descriptor out of a loop, and so many spill.
  int64_t depth = kg::shapeOf(first.getType())[Col];
  int64_t steps = depth / atom.depth();
  auto isFixed = [](Value operand) {
    return !Stored(operand).tile.getDefiningOp<kg::SliceOp>();
  };
  bool addsLate = !inRegisters && (steps > 8 || isFixed(first));
  bool addsSecondLate = steps > 16 || isFixed(second);
  auto fragmentOf = [&](int64_t row, int64_t k) {
    Layout held = kg::layoutOf(first);
    Values words;
    unsigned count = 4 / bytesOf(atom.factors.type);
    for (unsigned i = 0; i < atom.operand.registerCount(); i += count) {
      Point at = positionOf(atom.operand.registers, i);
      SmallVector<unsigned> indices;
      for (unsigned j = 0; j < count; ++j)
        indices.push_back(held.registerAt({at[Row] + row, at[Col] + k + j}));
      words.push_back(bitcast(registersOf(first).pick(indices).pack(builder),
                              builder.getI32Type()));
    }
    return words;
  };

  SmallVector<Registers> sums = llvm::map_to_vector(
      ops, [&](kg::MmaOp each) { return registersOf(each.getAccumulator()); });
  Value spent = isZero(op.getAccumulator()) ? spentSums(op) : Value();
  if (spent)
    sums.front() = registersOf(spent);
  for (int64_t k = 0; k < depth; k += atom.depth())
    for (unsigned start = 0; start < layout.registerCount(); ++start) {
      auto [row, col] = positionOf(layout.registers, start);
      if (row % firstRows != 0 || col % width != 0 || col >= wanted)
        continue;
      int64_t taken = std::min(width, wanted - col);
      SmallVector<unsigned> indices;
      for (unsigned i = 0; i < (taken << order.size()) / width; ++i)
        indices.push_back(start | layout.registerAt(positionOf(order, i)));
      Values tied;
      for (const Registers &sum : sums)
        for (unsigned index : indices)
          tied.push_back(sum.at(builder, index));

      int64_t step =
          inRegisters ? 0 : Stored(first).offsetOf(row, k) / unitBytes;
      Values inputs =
          inRegisters
              ? fragmentOf(row, k)
              : Values{(addsLate ? firstStart : firstStart + step).value()};
      int64_t secondStep = Stored(second).offsetOf(col, k) / unitBytes;
      inputs.push_back(
          (addsSecondLate ? secondStart : secondStart + secondStep).value());
      bool adds = k > 0 || !isZero(op.getAccumulator());
      size_t count = tied.size();
      std::string text = strCat(
          "wgmma.mma_async.sync.aligned.m64n", taken * ops.size(), "k",
          atom.depth(), ".", atom.intrinsic, " ", listOf(0, count), ", ",
          inRegisters ? listOf(count, inputs.size() - 1)
          : addsLate  ? "first"
                      : strCat('$', count),
          ", ",
          addsSecondLate ? "second" : strCat('$', count + inputs.size() - 1),
          ", ", adds);
      // Floats take signs, and those of 16 bits may be stored transposed.
      if (atom.factors.coding != Coding::I8)
        text += ", 1, 1";
      for (Value operand : {first, second})
        if (atom.factors.coding == Coding::None &&
            !kg::isTile(operand.getType()))
          text += strCat(", ", Stored(operand).isTransposed);
      text += ";";
      auto prefixSum = [&](const char *name, size_t operand, int64_t addend) {
        text = strCat("{ .reg .b64 ", name, "; add.s64 ", name, ", $", operand,
                      ", ", addend, "; ", text, " }");
      };
      if (addsLate)
        prefixSum("first", count, step);
      if (addsSecondLate)
        prefixSum("second", count + inputs.size() - 1, secondStep);
      for (auto [i, result] :
           llvm::enumerate(ptxOn(tied, adds || spent, text, inputs)))
        sums[i / indices.size()].set(indices[i % indices.size()], result);
    }
  for (auto [each, sum] : llvm::zip(ops, sums))
    tiles[kg::MmaOp(each)] = sum;
}

/// A group of waves that has no wanted row leaves the matrix unit to the other.
/// If the product is turned, each group has all rows, and takes an instruction
/// that is no wider than it needs. A branch must hold the fence too, or ptxas
/// runs one wgmma at a time.
void NVPTXLowering::forWantedRows(ArrayRef<kg::MmaOp> run,
                                  function_ref<void(int64_t)> start) {
  kg::MmaOp first = run.front();
  Value rows = first.getRows();
  if (!rows || llvm::any_of(run, [&](kg::MmaOp op) {
        return op.getRows() != rows || op.getType() != first.getType();
      }))
    return start(INT_MAX);
  auto flattened = [&](auto sumsOf) {
    Values all;
    for (kg::MmaOp op : run)
      for (unsigned i = 0; i < kg::layoutOf(op).registerCount(); ++i)
        all.push_back(registersOf(sumsOf(op)).at(builder, i));
    return all;
  };
  auto started = [&](int64_t wanted) {
    start(wanted);
    return flattened([](kg::MmaOp op) { return op.getResult(); });
  };
  auto rested = [&] {
    return flattened([&](kg::MmaOp op) {
      Value sums = op.getAccumulator();
      while (llvm::is_contained(run, sums.getDefiningOp()))
        sums = sums.getDefiningOp<kg::MmaOp>().getAccumulator();
      return sums;
    });
  };
  auto either = [&](Val condition, function_ref<Values()> then,
                    function_ref<Values()> otherwise) -> Values {
    return scf::IfOp::create(
               builder, condition.value(),
               [&](OpBuilder &, Location) {
                 scf::YieldOp::create(builder, then());
               },
               [&](OpBuilder &, Location) {
                 scf::YieldOp::create(builder, otherwise());
               })
        .getResults();
  };
  std::function<Values(int64_t)> upTo = [&](int64_t most) {
    int64_t fewer = most - kg::turnedRowGranule;
    if (fewer <= 0)
      return started(most);
    return either(
        number(rows) > fewer, [&] { return started(most); },
        [&] { return upTo(fewer); });
  };
  Layout layout = kg::layoutOf(first);
  Values results = first.findAtom()->firstSide() == MmaSide::B
                       ? upTo(layout.shape()[Row])
                       : either(
                             threadPart(groupsOf(layout), Row) < number(rows),
                             [&] { return started(INT_MAX); }, rested);
  ArrayRef<Value> rest = results;
  for (kg::MmaOp op : run) {
    tiles[op] = Registers(rest.take_front(layout.registerCount()));
    rest = rest.drop_front(layout.registerCount());
  }
}

/// The last product of a run lowers all of it.
LogicalResult NVPTXLowering::lower(kg::MmaOp op) {
  if (!op.getAsync())
    return op.emitOpError("is not awaited; run kg-overlap-products first");
  for (Value operand : {op.getA(), op.getB()})
    if (!kg::isTile(operand.getType()) && !Stored(operand).panel())
      return op.emitOpError("needs panels; run kg-lay-out-shared first");
  SmallVector<kg::MmaOp> run = kg::runOf(op);
  if (run.back() != op)
    return success();

  // Whatever lanes compute for the run must come before its fence.
  auto settle = [&](Value tile) {
    if (!kg::isTile(tile.getType()) || !tiles.contains(tile) || isZero(tile))
      return;
    Registers registers = registersOf(tile);
    size_t step = 4 / kg::elementBytesOf(tile.getType());
    Values words;
    for (size_t i = 0; i < registers.size(); i += step) {
      Value word = registers.slice(i, step).pack(builder);
      words.push_back(step == 1 ? word : bitcast(word, builder.getI32Type()));
    }
    words = ptxOn(words, true, "", {});
    for (Value &word : words)
      word = bitcast(word, packedType(kg::elementOf(tile.getType()), step));
    tiles[tile] = Registers(words);
  };
  SmallVector<std::pair<Value, Registers>> originals;
  for (kg::MmaOp each : run)
    for (Value operand : each->getOperands())
      if (tiles.contains(operand)) {
        originals.emplace_back(operand, registersOf(operand));
        settle(operand);
      }
  forWantedRows(run, [&](int64_t wanted) {
    ptx("wgmma.fence.sync.aligned;");
    for (ArrayRef<kg::MmaOp> rest = run; !rest.empty();) {
      size_t count = rest.size() > 1 && canJoin(rest[0], rest[1]) ? 2 : 1;
      multiply(rest.take_front(count), wanted);
      rest = rest.drop_front(count);
    }
    ptx("wgmma.commit_group.sync.aligned;");
  });
  for (auto &[operand, registers] : llvm::reverse(originals))
    tiles[operand] = registers;
  return success();
}

/// The wait names the sums, so that LLVM keeps their readers behind it.
void NVPTXLowering::lower(kg::AwaitOp op) {
  std::string text =
      strCat("wgmma.wait_group.sync.aligned ", op.getPending(), ";");
  Values sums;
  for (Value tile : op.getValues())
    for (unsigned i = 0; i < registersOf(tile).size(); ++i)
      sums.push_back(registersOf(tile).at(builder, i));
  if (sums.empty())
    return ptx(text);
  sums = ptxOn(sums, true, text, {});
  ArrayRef<Value> rest = sums;
  for (Value result : op.getResults()) {
    size_t count = kg::layoutOf(result).registerCount();
    tiles[result] = Registers(rest.take_front(count));
    rest = rest.drop_front(count);
  }
}

} // namespace kernelgen
