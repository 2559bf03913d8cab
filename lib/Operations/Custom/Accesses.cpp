//===- Accesses.cpp - Indexing tensors, and products ----------------------===//

#include "Replay.h"

#include "kernelgen/Kit/OnlineSoftmax.h"
#include "kernelgen/Support/Text.h"

using namespace mlir;

namespace kernelgen::custom {
namespace {

using enum DataType;

/// Whether a stream's fetch region can work out that value of its body, ahead
/// of the step.
bool isKnownAhead(Value value, Block *body, DenseSet<Value> &seen) {
  if (value.getParentBlock() != body || !seen.insert(value).second)
    return true;
  Operation *op = value.getDefiningOp();
  if (!op)
    return cast<BlockArgument>(value).getArgNumber() == 0;
  if (auto load = dyn_cast<kg::LoadOp>(op)) {
    auto view = load.getMemory().getDefiningOp<kg::ViewOp>();
    auto base = view ? cast<BlockArgument>(view.getBase()) : BlockArgument();
    if (!base ||
        cast<kg::KernelOp>(base.getOwner()->getParentOp())
                .getArgAttrOfType<StringAttr>(base.getArgNumber(),
                                              kg::KernelOp::roleKey) != "read")
      return false;
  } else if (op->getNumRegions() != 0 || !isMemoryEffectFree(op) ||
             isa<kg::ConvertOp, kg::ReduceOp, kg::ScanOp, kg::MmaOp>(op)) {
    return false;
  }
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    return isKnownAhead(operand, body, seen);
  });
}

} // namespace

Hints Place::hints(Operation *stream) const {
  auto isInside = [&](const Coordinate &axis) {
    return axis.isInside || (stream && axis.stream == stream);
  };
  return {isInside(axes[Row]), isInside(axes[Col])};
}

const TensorSpec &Replay::specOf(const std::string &name) const {
  auto spec =
      std::ranges::find(request.kernel.tensors, name, &TensorSpec::name);
  if (spec == request.kernel.tensors.end())
    badInput("the kernel has no tensor ", quote(name));
  return *spec;
}

Tensor &Replay::tensorOf(const TensorSpec &spec) {
  if (!tensors.contains(spec.name))
    tensors.emplace(spec.name, k.tensor(spec.name, spec.type, spec.shape));
  return tensors.at(spec.name);
}

/// Also gives the view's extent, which ends at the span's limit.
Coordinate Replay::along(Node &span, const Expr &extent, Val &count) {
  const Span &run = *span.span;
  Val start = indexOf(*run.start, "an index");
  Coordinate axis{[=](const Layout &) { return start; }};
  axis.mayBeFetched = run.start->bounds.low >= 0;
  bool isWithin = run.limit && isAtMost(*run.limit, extent);
  count = sizeOf(extent);
  if (run.limit && !run.isWhole) {
    Val limit = indexOf(*run.limit, "the end of a span");
    if (!isWithin)
      limit = min(limit, count);
    count = run.limit->bounds.low >= 0 ? limit : max(limit, 0);
  }
  axis.isInside = run.isWhole &&
                  (isIndexOf(span, extent) || (isWithin && axis.mayBeFetched));
  if (isWithin && axis.mayBeFetched)
    axis.stream = run.stream;
  return axis;
}

/// The last index selects columns. Of the others, numbers move the view, and a
/// lone span selects its rows. With any other mix, they make one tile of row
/// numbers, which is -1 where any of them is out of range.
Place Replay::placeOf(const std::string &tensor, ArrayRef<Node *> indices) {
  const TensorSpec &spec = specOf(tensor);
  if (indices.size() != spec.shape.size())
    badInput("the indices of ", quote(spec.name), " do not match its axes");
  for (Node *index : indices)
    if (!index->type(k).isInteger(32))
      badInput("an index of ", quote(spec.name), " is ", spell(index->type(k)),
               "; it must be i32");
  Node &last = *indices.back();
  ArrayRef<Node *> leading = indices.drop_back();
  auto spans = llvm::count_if(leading, [](Node *x) { return x->span; });
  auto tiles = llvm::count_if(leading, [](Node *x) { return x->val.isTile(); });
  if (spans + last.val.isTile() > 2)
    badInput("a tile has two axes, so at most two indices can be spans");

  Val cols = sizeOf(spec.shape.back()), rows = sizeOf(1), stride = cols.to(I64);
  Val offset = k.constant(I64, 0);
  Point rowShape{1, 1};
  Coordinate row{[](const Layout &) { return Val(0); }, false, true}, col;
  if (tiles == 0 || (tiles == 1 && spans == 1 && last.val.isTile())) {
    Val step = stride;
    std::optional<Val> exists;
    for (size_t i = leading.size(); i-- > 0;) {
      Node &index = *leading[i];
      Val extent = sizeOf(spec.shape[i]);
      if (index.span) {
        row = along(index, spec.shape[i], rows);
        rowShape[Row] = index.shape()[Col];
        stride = step;
      } else {
        Val at = index.typed(k);
        offset = offset + at.to(I64) * step;
        if (!isIndexOf(index, spec.shape[i]))
          exists = exists ? *exists & inRange(at, extent) : inRange(at, extent);
      }
      step = step * extent.to(I64);
    }
    if (exists) {
      rows = select(*exists, rows, 0);
      row.isInside = false;
      row.stream = nullptr;
    }
  } else {
    struct Digit {
      Node *index;
      Val extent;
      std::optional<Val> limit;
    };
    SmallVector<Digit> digits;
    Expr count = 1;
    bool turnsSpan = last.val.isTile() || spans == 2;
    for (auto [index, extent] : llvm::zip(leading, spec.shape)) {
      Digit digit{index, sizeOf(extent)};
      if (Val limit; index->span && !along(*index, extent, limit).isInside)
        digit.limit = limit;
      else if (!index->span && !isIndexOf(*index, extent))
        digit.limit = digit.extent;
      // As in NumPy, a list of indices beside a span selects rows.
      if (index->span ? std::exchange(turnsSpan, false)
                      : last.span && index->shape()[Row] == 1)
        digit.index = &transpose(*index);
      rowShape = broadcast(rowShape, digit.index->shape());
      row.mayBeFetched &= !index->val.isTile() || index->hold == Hold::Loose;
      count = count * extent;
      digits.push_back(digit);
    }
    rows = sizeOf(count);
    row.isIndexed = true;
    row.isInside = false;
    row.in = [=, this](const Layout &layout) {
      Layout own = collapsedTo(layout, rowShape);
      std::optional<Val> flat, exists;
      for (const auto &[index, extent, limit] : digits) {
        Val at = in(*index, own);
        flat = flat ? *flat * extent + at : at;
        if (limit)
          exists = exists ? *exists & inRange(at, *limit) : inRange(at, *limit);
      }
      return exists ? select(*exists, *flat, -1) : *flat;
    };
  }

  if (last.span) {
    col = along(last, spec.shape.back(), cols);
  } else {
    col.isIndexed = last.val.isTile();
    col.isInside = isIndexOf(last, spec.shape.back());
    col.in = [this, &last](const Layout &layout) {
      return last.val.isTile() ? in(last, collapsedTo(layout, last.shape()))
                               : last.typed(k);
    };
  }
  Place place{
      &spec, tensorOf(spec).view(offset, rows, cols, stride), {row, col}};
  if (tiles == 0 && !last.val.isTile())
    return place;
  place.shape = broadcast(rowShape, last.shape());
  // An origin would count up along an axis on which it is meant to stay.
  for (auto [axis, own] : {std::pair(Row, rowShape), {Col, last.shape()}})
    if (Coordinate &at = place.axes[axis];
        !at.isIndexed && own[axis] != (*place.shape)[axis]) {
      at.isIndexed = true;
      at.in = [this, origin = at.in](const Layout &layout) {
        return k.constant(I32, origin(layout))
            .broadcast(collapsedTo(layout, {1, 1}));
      };
    }
  return place;
}

Node &Replay::load(const Place &place) {
  // The builder's integers are signed.
  auto widen = [isByte = place.tensor->type == U8](Val val) {
    return isByte ? val.to(I32) & 255 : val;
  };
  if (!place.shape)
    return define(widen(place.view.loadNumber(
        place.axes[Row].in({}), place.axes[Col].in({}), place.hints())));
  Node &node = defineLoose(*place.shape, [=](const Layout &layout) {
    Val row = place.axes[Row].in(layout), col = place.axes[Col].in(layout);
    return widen(place.view.load(layout, row, col, place.hints()));
  });
  node.source = place;
  return node;
}

/// Its operands are the value, and then the indices.
void Replay::write(const Statement &statement, const Nodes &operands) {
  bool givesOld = statement.op == "fetch_add";
  statement.expect(std::max<size_t>(operands.size(), 1), givesOld);
  if (!gridBody)
    badInput("a tensor can only be written inside a grid");
  Place place = placeOf(statement.word, ArrayRef(operands).drop_front());
  const TensorSpec &spec = *place.tensor;
  if (spec.role == TensorRole::Input)
    badInput(quote(spec.name),
             " is an input; to write it, make it Out or InOut");
  if (spec.role == TensorRole::Output && statement.op != "store")
    badInput(quote(spec.name),
             " is Out, and so starts as anything; to add to it, make it InOut");

  Node *value = operands[0];
  Type type = kg::elementOf(place.view.value().getType());
  if (value->literal)
    value = &define(value->typed(k, spec.type == U8 ? value->type(k) : type));
  if (isa<FloatType>(value->type(k)) != isa<FloatType>(type))
    badInput(quote(spec.name), " holds ", nameOf(spec.type), ", and is given ",
             spell(value->type(k)), "; convert it with to()");
  if (givesOld) {
    if (place.shape || spec.type != I32)
      badInput("fetch_add takes one element of a tensor of i32");
    byId[statement.out[0]] = &define(place.view.fetchAdd(
        indexOf(*value, "the amount"), place.axes[Col].in({})));
    return;
  }

  Point shape = place.shape.value_or(Point{1, 1});
  // A column may fill a vector.
  if (shape[Row] == 1 && value->shape() == Point{shape[Col], 1})
    value = &transpose(*value);
  if (broadcast(shape, value->shape()) != shape)
    badInput("a ", spell(value->shape()), " tile cannot be stored to ",
             spell(shape), " elements of ", quote(spec.name));
  Layout layout = value->val.isTile() && value->shape() == shape
                      ? value->val.layout()
                      : usualLayout(shape);
  // 16-bit floats are added in pairs.
  if (statement.op != "store" && bytesOf(spec.type) == 2 &&
      layout.vectorWidth(Col) == 1)
    layout = k.coalesced(shape, 2);
  Val tile = in(*value, layout);
  if (value->type(k) != type && isa<FloatType>(type))
    tile = tile.to(F32);
  Val row = place.axes[Row].in(layout), col = place.axes[Col].in(layout);
  if (statement.op == "store")
    place.view.store(tile, row, col, place.hints());
  else
    place.view.addAtomically(tile, row, col, place.hints());
}

/// Appends a record to the tensor `printed`, whose first element counts what
/// follows: the item, the word, and then for the value its kind, its rows, or 0
/// for a number, its columns and its elements.
void Replay::print(const Statement &statement, const Nodes &operands) {
  statement.expect(1, 0);
  if (!gridBody)
    badInput("what the GPU computes can only be printed inside a grid");
  Node &value = *operands[0];
  Type type = value.type(k);
  if (type.isInteger(64))
    badInput("an i64 cannot be printed; convert it with to()");
  Val bits = value.val.isTile() ? value.val : in(value, usualLayout({1, 1}));
  bits = type.isInteger() ? bits.to(I32) : bits.to(F32).bitsAs(I32);
  auto [rows, cols] = value.shape();
  std::array<Val, 5> header{item, statement.integer(),
                            type.isInteger(1) ? 2 : int{!type.isInteger()},
                            value.val.isTile() ? rows : 0, cols};

  const TensorSpec &spec = specOf("printed");
  Tensor &printed = tensorOf(spec);
  Val capacity = sizeOf(spec.shape[0]);
  int64_t length = header.size() + rows * cols;
  Val at = printed.array(1).fetchAdd(length, 0) + 1;
  k.when(inRange(at, capacity - length), [&] {
    for (auto [i, word] : llvm::enumerate(header))
      printed.array(capacity).store(
          k.constant(I32, word).broadcast(usualLayout({1, 1})), 0, at + i);
    printed.view(at + header.size(), rows, cols, cols).store(bits, 0, 0);
  });
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// Has a stream around `body` bring a load of that block, if it can.
std::optional<Memory> Replay::fetch(Node &tile, Block *body) {
  if (!tile.source || tile.mark->getBlock() != body)
    return std::nullopt;
  const Place &place = *tile.source;
  auto [row, col] = place.axes;
  // The tensor mover gathers only ascending rows, and zeroes none.
  if (place.tensor->role != TensorRole::Input || col.isIndexed ||
      !row.mayBeFetched || !col.mayBeFetched ||
      (row.isIndexed && k.target().arch().staging == Staging::TensorMover))
    return std::nullopt;
  std::optional<Memory> fetched;
  beside(tile, [&] {
    Val rows = row.in(k.fetchedRows(place.view, tile.shape()));
    Memory memory = place.view.fetch(
        tile.shape(), rows, col.in({}),
        place.hints(body == streamBody ? body->getParentOp() : nullptr));
    Operation *op = memory.value().getDefiningOp();
    DenseSet<Value> seen;
    if (llvm::all_of(op->getOperands(),
                     [&](Value v) { return isKnownAhead(v, body, seen); }))
      fetched = memory;
    else
      op->erase();
  });
  return fetched;
}

Memory Replay::sharedOf(Node &tile) {
  // A warpgroup reads bytes only as they lie, so those are stored turned.
  if (tile.turned && !(tile.type(k).isInteger(8) &&
                       k.target().arch().atoms.front().isWarpgroup()))
    return sharedOf(*tile.turned).transpose();
  if (!tile.shared)
    tile.shared = fetch(tile, streamBody);
  if (!tile.shared && k.target().arch().staging == Staging::Producer)
    tile.shared = fetch(tile, gridBody);
  if (!tile.shared)
    beside(tile, [&] {
      tile.shared = k.shared(tile.shape(), *kg::toDataType(tile.type(k)));
      k.barrier();
      tile.shared->store(tile.val, 0, 0, inside);
      k.barrier();
    });
  return *tile.shared;
}

const MatrixAtom &Replay::atomFor(Node &a, Node &b) {
  const Statement *tile = request.kernel.tile();
  if (!tile || tile->word.empty())
    badInput("a product needs the tile of kl.gemm_tile or kl.attention_tile",
             tile ? "; kl.tile is for kernels without products" : "");
  if (!a.val.isTile() || !b.val.isTile() || a.shape()[Col] != b.shape()[Row])
    badInput("a ", spell(a.shape()), " tile cannot be multiplied by a ",
             spell(b.shape()), " tile; the inner extents must be the same");
  std::optional<DataType> type = kg::toDataType(a.type(k));
  if (a.type(k) != b.type(k) || !(type == BF16 || type == F16 || type == I8))
    badInput("a product takes two tiles of bf16, fp16 or i8, not ",
             spell(a.type(k)), " and ", spell(b.type(k)),
             "; convert them with to()");
  Schedule own = schedule;
  own.tile = {a.shape()[Row], b.shape()[Col], a.shape()[Col]};
  checkShape(own, k.target(), *type, /*matrices=*/1);
  return *k.target().arch().findAtom(*type, schedule.atom);
}

Layout Replay::sumsLayout(const MatrixAtom &atom, Point shape) const {
  return atom.accumulatorLayout(shape, schedule.waves);
}

Val Replay::multiply(Node &a, Node &b, Val sums) {
  const MatrixAtom &atom = atomFor(a, b);
  Layout layout = sums.layout();
  int64_t depth = a.shape()[Col];
  const Node &stored = a.turned ? *a.turned : a;
  bool isStreamed = stored.source && stored.mark->getBlock() == streamBody;
  Value left;
  if (a.hold == Hold::Product && atom.readsRegisters(MmaSide::A))
    left = a.val.value();
  else if (!isStreamed && k.staysInRegisters(depth, atom, layout))
    left = in(a, atom.operandLayout(layout, MmaSide::A, depth)).value();
  else
    left = sharedOf(a).value();
  return k.mma({left}, {sharedOf(transpose(b)).value()}, sums,
               schedule.readAhead);
}

/// A third operand is added.
Node &Replay::dot(const Nodes &operands) {
  if (operands.size() != 2 && operands.size() != 3)
    badInput("the recording's 'dot' is malformed");
  Node &a = *operands[0], &b = *operands[1];
  const MatrixAtom &atom = atomFor(a, b);
  Point shape{a.shape()[Row], b.shape()[Col]};
  Form form{kg::toElementType(k.ops().getContext(), atom.factors.sumType()),
            sumsLayout(atom, shape)};
  Node &addend = operands.size() == 3 ? *operands[2] : defineSize(0);
  if (!addend.literal && addend.type(k) != form.element)
    badInput("the product is ", spell(form.element), ", and is added to ",
             spell(addend.type(k)), "; convert that with to()");
  if (broadcast(shape, addend.shape()) != shape)
    badInput("a ", spell(shape), " product cannot be added to a ",
             spell(addend.shape()), " tile");
  return define(multiply(a, b, as(addend, form)), Hold::Product);
}

/// Its operands are the scale and the state, and for a step the scores and the
/// values. A state of numbers is the first.
Nodes Replay::softmax(const Statement &statement, const Nodes &operands) {
  bool isStep = statement.op == "softmax";
  statement.expect(isStep ? 6 : 4, isStep ? 3 : 2);
  Node &factor = operands[0]->literal
                     ? define(operands[0]->typed(k, k.ops().getF32Type()))
                     : *operands[0];
  if (!factor.type(k).isF32())
    badInput("the scale is ", spell(factor.type(k)), "; it must be f32");
  Val scale = numberOf(factor, "the scale");
  OnlineSoftmax online(k, select(scale > 0.0, scale, NAN), statement.type());
  Node &peak = *operands[1], &sum = *operands[2], &mean = *operands[3];
  if (!isStep) {
    if (!mean.val.isTile())
      badInput("the softmax has been given no scores");
    auto [values, lse] =
        online.finish(online.close({peak.val, sum.val, mean.val}));
    return {&define(values, Hold::Product), &define(lse, Hold::Product)};
  }

  Node &scores = *operands[4], &values = *operands[5];
  if (!scores.val.isTile() || !scores.type(k).isF32())
    badInput("the scores must be a tile of f32");
  const MatrixAtom &atom =
      atomFor(define(scores.val.to(statement.type())), values);
  Layout layout = sumsLayout(atom, scores.shape());
  Point shape{scores.shape()[Row], values.shape()[Col]};
  OnlineSoftmax::State state = online.start(layout, sumsLayout(atom, shape));
  if (mean.val.isTile()) {
    if (mean.shape() != shape || sum.shape() != state.sum.layout().shape())
      badInput("the softmax has had scores or values of another shape");
    state = {in(peak, state.peak.layout()), in(sum, state.sum.layout()),
             in(mean, state.values.layout())};
  }
  state = online.update(state, in(scores, layout), [&](Val weights, Val sums) {
    return multiply(define(weights, Hold::Product), values, sums);
  });
  return llvm::map_to_vector<4>(state.carried(), [&](const Val &val) {
    return &define(val, Hold::Product);
  });
}

} // namespace kernelgen::custom
