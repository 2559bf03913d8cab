//===- Control.cpp - Grids, loops, streams and branches -------------------===//

#include "Replay.h"

#include "kernelgen/Kit/WorkItems.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace kernelgen::custom {

/// What a grid or a loop walks, in row-major order. Its operands are where the
/// last axis starts, each axis's extent and step, and then what it carries. Its
/// block takes each axis's position, and with a step also the span.
struct Replay::Axes {
  struct One {
    Node *extent;
    /// Unless 0, the axis is cut into spans of this length.
    int64_t step;
    Val first, count;
    bool isWhole;
  };
  SmallVector<One> list;
  /// The positions of all axes but the last.
  Val outerCount;
  ArrayRef<Node *> inits;
  size_t taken = 0;
};

Replay::Axes Replay::axesOf(const Statement &statement, const Nodes &operands) {
  size_t carried = statement.out.size();
  size_t count = (operands.size() - std::min(carried, operands.size())) / 2;
  statement.expect(2 * std::max<size_t>(count, 1) + 1 + carried, carried, 1);
  Axes axes{.outerCount = k.constant(DataType::I32, 1),
            .inits = ArrayRef(operands).take_back(carried)};
  for (size_t i = 0; i < count; ++i) {
    Node &extent = *operands[1 + 2 * i];
    Node &first = i + 1 == count ? *operands[0] : defineSize(0);
    int64_t step = constantOf(*operands[2 + 2 * i], "the length of a span");
    if (step != 0)
      usualLayout({1, step});
    Val begin = max(indexOf(first, "the start"), 0);
    Val length = indexOf(extent, "an extent") - begin;
    if (extent.bounds.low < std::max(first.bounds.high, 0.0))
      length = max(length, 0);
    int64_t each = std::max<int64_t>(step, 1);
    bool isWhole = extent.literal && first.literal && first.bounds.low >= 0 &&
                   (constantOf(extent, "") - constantOf(first, "")) % each == 0;
    axes.list.push_back(
        {&extent, step, begin, (length + (each - 1)) / each, isWhole});
    axes.taken += step ? 2 : 1;
    if (i + 1 < count)
      axes.outerCount = axes.outerCount * axes.list.back().count;
  }
  const recorded::Block &block = statement.blocks[0];
  if (block.takes.size() != axes.taken + carried)
    badInput("the length of a span must be above 0");
  return axes;
}

void Replay::bind(const Axes &axes, const recorded::Block &block, Val outer,
                  Val inner, Operation *stream) {
  size_t next = axes.taken;
  for (const Axes::One &axis : llvm::reverse(axes.list)) {
    Val index = inner;
    if (&axis != &axes.list.back()) {
      index = &axis == &axes.list.front() ? outer : outer % axis.count;
      outer = outer / axis.count;
    }
    int64_t each = std::max<int64_t>(axis.step, 1);
    Node &start = define(index * each + axis.first);
    start.bounds = {0,
                    axis.extent->bounds.high - (axis.isWhole ? each : 1),
                    {},
                    axis.extent->bounds.atMost};
    if (axis.step)
      byId[block.takes[--next]] =
          &defineSpan({&start, axis.extent, axis.isWhole, stream}, axis.step);
    byId[block.takes[--next]] = &start;
  }
}

void Replay::replayGrid(const Statement &statement, const Nodes &operands) {
  if (std::ranges::none_of(request.kernel.block.body, [&](const auto &each) {
        return &each == &statement;
      }))
    badInput("a grid cannot be inside a loop or a branch");
  if (&statement != &request.grid)
    return;
  statement.expect(operands.size(), 0, 1);
  Axes axes = axesOf(statement, operands);
  Expr outerCount = 1, innerCount = 1;
  for (const Axes::One &axis : axes.list) {
    if (!axis.extent->size)
      badInput("a grid's extents must follow from the tensors' shapes");
    outerCount = outerCount * innerCount;
    innerCount = ceilDiv(*axis.extent->size, std::max<int64_t>(axis.step, 1));
    if (axis.extent->bounds.low < 0)
      innerCount = max(innerCount, Expr(0));
    longestSpan = std::max(longestSpan, axis.step);
  }
  Val rows = sizeOf(outerCount), cols = sizeOf(innerCount), count = rows * cols;

  // As in our attention, the dearest items start first, or each goes with a
  // cheap one.
  bool grows = statement.word == "growing";
  bool inPairs = grows && schedule.persistent;
  std::exception_ptr thrown;
  auto body = [&](Val number, const Vals &none) {
    item = number;
    if (schedule.band > 1 && !grows)
      number = groupByDie(k, number, count);
    auto [row, col] =
        walkInBands(number, rows, cols, inPairs ? 1 : schedule.band);
    if (inPairs)
      col = select(col % 2 == 0, cols - 1 - col / 2, col / 2);
    else if (grows)
      col = cols - 1 - col;
    gridBody = k.ops().getInsertionBlock();
    // Nothing may be thrown through MLIR's frames.
    try {
      bind(axes, statement.blocks[0], row, col);
      replay(statement.blocks[0]);
    } catch (...) {
      thrown = std::current_exception();
      k.ops().setInsertionPointToEnd(gridBody);
      return none;
    }
    if (auto fetches = gridBody->getOps<kg::FetchOp>(); !fetches.empty()) {
      constexpr int64_t mostBytesTwice = 32 << 10;
      int64_t bytes = 0;
      for (kg::FetchOp fetch : fetches)
        bytes += fetch.getType().getSlotBytes();
      // The next item's can then arrive during this one.
      intoStream(*gridBody, 1,
                 bytes <= mostBytesTwice && schedule.slots <= 3 ? 2 : 1,
                 /*ragged=*/false, {});
    }
    return none;
  };
  forEachItem(k, schedule, outerCount * innerCount, count, {}, body, inPairs);
  gridBody = nullptr;
  if (thrown)
    std::rethrow_exception(thrown);
}

Form Replay::formOf(const Node &node) {
  if (!node.val.isTile())
    return {node.type(k)};
  return {node.type(k), node.val.layout(), std::max(node.hold, Hold::Guessed)};
}

Form Replay::join(const Form &form, const Node &node) {
  Form other = formOf(node);
  if (node.literal)
    node.typed(k, form.element);
  else if (other.element != form.element)
    badInput("a variable is ", spell(form.element), " on one path and ",
             spell(other.element), " on another; ",
             form.element.isInteger(32) && other.element.isF32()
                 ? "start a float at 0.0 and not at 0, or "
                 : "",
             "give it one type with to()");
  if (!other.layout)
    return form;
  Point shape = broadcast(form.shape(), other.shape());
  if (form.layout && form.shape() == shape &&
      (other.shape() != shape || form.hold >= other.hold))
    return form;
  return other.shape() == shape
             ? other
             : Form{form.element, usualLayout(shape), Hold::Guessed};
}

Val Replay::as(Node &node, const Form &form) {
  if (node.val.isTile())
    return in(node, *form.layout);
  Val number = node.typed(k, form.element);
  return form.layout ? number.broadcast(*form.layout) : number;
}

SmallVector<Value> Replay::as(ArrayRef<Node *> nodes, ArrayRef<Form> forms) {
  SmallVector<Value> values;
  for (auto [node, form] : llvm::zip(nodes, forms))
    values.push_back(as(*node, form).value());
  return values;
}

std::vector<Form> Replay::formsOf(const Statement &loop,
                                  ArrayRef<Node *> inits) {
  std::vector<Form> forms;
  for (auto [index, init] : llvm::enumerate(inits)) {
    auto lesson = lessons.find({&loop, index});
    forms.push_back(lesson == lessons.end() ? formOf(*init)
                                            : join(lesson->second, *init));
  }
  return forms;
}

void Replay::receive(ArrayRef<size_t> ids, ValueRange values,
                     ArrayRef<Form> forms) {
  for (auto [id, value, form] : llvm::zip(ids, values, forms))
    byId[id] = &define(Val(k.ops(), value), form.hold);
}

void Replay::endTrip(const Statement &loop, const Nodes &given,
                     ArrayRef<Form> forms) {
  loop.expect(loop.in.size(), given.size(), loop.blocks.size());
  bool hasLearnt = false;
  for (auto [index, node, form] : llvm::enumerate(given, forms))
    if (Form joined = join(form, *node); joined != form) {
      lessons.insert_or_assign({&loop, index}, joined);
      hasLearnt = true;
    }
  if (hasLearnt)
    throw Again(); // NOLINT(bugprone-std-exception-baseclass)
  scf::YieldOp::create(k.ops(), as(given, forms));
}

void Replay::replayFor(const Statement &statement, const Nodes &operands) {
  bool isStream = statement.op == "stream";
  if (isStream && streamBody)
    badInput("a stream cannot be inside another; give one several extents");
  Axes axes = axesOf(statement, operands);
  const recorded::Block &block = statement.blocks[0];
  std::vector<Form> forms = formsOf(statement, axes.inits);
  SmallVector<Value> inits = as(axes.inits, forms);
  Val inner = axes.list.back().count, steps = axes.outerCount * inner;
  Val last = steps - 1;
  Value zero = sizeOf(0).value(), one = sizeOf(1).value();
  auto loop =
      scf::ForOp::create(k.ops(), zero, steps.value(), one, inits,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  bool isSingle = axes.list.size() == 1;
  {
    llvm::SaveAndRestore outer(streamBody,
                               isStream ? loop.getBody() : streamBody);
    k.ops().setInsertionPointToStart(loop.getBody());
    // A stream runs backwards, so that only its first step is partial.
    Val step(k.ops(), loop.getInductionVar());
    if (isStream)
      step = last - step;
    if (isSingle)
      bind(axes, block, 0, step, isStream ? loop.getOperation() : nullptr);
    else
      bind(axes, block, step / inner, step % inner);
    receive(ArrayRef(block.takes).drop_front(axes.taken),
            loop.getRegionIterArgs(), forms);
    endTrip(statement, replay(block), forms);
  }
  k.ops().setInsertionPointAfter(loop);
  SmallVector<Value> results = loop.getResults();
  if (!loop.getOps<kg::FetchOp>().empty()) {
    // The passes look for a stream's views outside it.
    for (Operation &op :
         llvm::make_early_inc_range(loop.getBody()->without_terminator()))
      if (isPure(&op) && op.getNumRegions() == 0 &&
          llvm::all_of(op.getOperands(), [&](Value v) {
            return v.getParentBlock() != loop.getBody();
          }))
        op.moveBefore(loop);
    results = llvm::map_to_vector(
        intoStream(*loop.getBody(), steps, schedule.slots,
                   isSingle && !axes.list[0].isWhole, inits),
        [](const Val &val) { return val.value(); });
    loop.erase();
  }
  receive(statement.out, results, forms);
}

/// Moves a block's ops into a stream, whose fetch region gets its fetches and a
/// copy of all that they need.
Vals Replay::intoStream(Block &body, Val steps, unsigned slots, bool ragged,
                        ValueRange inits) {
  bool isLoop = &body != gridBody;
  auto ops = llvm::map_to_vector(body, [](Operation &op) { return &op; });
  Operation *yield = isLoop ? ops.pop_back_val() : nullptr;
  DenseSet<Operation *> needed;
  for (Operation *op : llvm::reverse(ops))
    if (isa<kg::FetchOp>(op) || needed.contains(op)) {
      needed.insert(op);
      for (Value operand : op->getOperands())
        needed.insert(operand.getDefiningOp());
    }

  auto fetch = [&](Val step) {
    IRMapping copies;
    if (isLoop)
      copies.map(body.getArgument(0), step.value());
    Memories tiles;
    for (Operation *op : ops)
      if (needed.contains(op))
        if (Operation *copy = k.ops().clone(*op, copies); isa<kg::FetchOp>(op))
          tiles.emplace_back(k.ops(), copy->getResult(0));
    return tiles;
  };
  auto compute = [&](Val step, const Memories &tiles, const Vals &carried) {
    const Memory *tile = tiles.begin();
    Block *to = k.ops().getInsertionBlock();
    for (Operation *op : ops)
      if (isa<kg::FetchOp>(op)) {
        op->getResult(0).replaceAllUsesWith(tile++->value());
        op->erase();
      } else {
        op->moveBefore(to, to->end());
      }
    Vals results;
    if (!isLoop)
      return results;
    body.getArgument(0).replaceAllUsesWith(step.value());
    for (auto [old, val] : llvm::zip(body.getArguments().drop_front(), carried))
      old.replaceAllUsesWith(val.value());
    for (Value value : yield->getOperands())
      results.emplace_back(k.ops(), value);
    return results;
  };
  return k.stream(steps, slots, ragged,
                  llvm::map_to_vector<4>(
                      inits, [&](Value value) { return Val(k.ops(), value); }),
                  fetch, compute);
}

/// Its first block gives the condition, and its second is the body.
void Replay::replayWhile(const Statement &statement, const Nodes &operands) {
  size_t count = operands.size();
  statement.expect(count, count, 2);
  const recorded::Block &test = statement.blocks[0],
                        &body = statement.blocks[1];
  if (test.takes.size() != count || body.takes.size() != count ||
      test.gives.size() != 1)
    badInput("the recording's 'while' is malformed");
  std::vector<Form> forms = formsOf(statement, operands);
  SmallVector<Value> inits = as(operands, forms);
  auto loop = scf::WhileOp::create(k.ops(), ValueRange(inits).getTypes(), inits,
                                   nullptr, nullptr);
  k.ops().setInsertionPointToStart(loop.getBeforeBody());
  receive(test.takes, loop.getBeforeArguments(), forms);
  Val holds = conditionOf(*replay(test)[0]);
  scf::ConditionOp::create(k.ops(), holds.value(), loop.getBeforeArguments());
  k.ops().setInsertionPointToStart(loop.getAfterBody());
  receive(body.takes, loop.getAfterArguments(), forms);
  endTrip(statement, replay(body), forms);
  k.ops().setInsertionPointAfter(loop);
  receive(statement.out, loop.getResults(), forms);
}

void Replay::replayIf(const Statement &statement, const Nodes &operands) {
  statement.expect(1, statement.out.size(), 2);
  if (operands[0]->shape() != Point{1, 1})
    badInput("the condition is a ", spell(operands[0]->shape()),
             " tile; choose by element with where(), or reduce it with any()");
  Val holds = conditionOf(*operands[0]);
  // The results' types follow from both branches, so those start in a draft.
  auto draft = scf::IfOp::create(k.ops(), TypeRange(), holds.value(),
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  std::array<Nodes, 2> given;
  for (auto [block, region, results] :
       llvm::zip(statement.blocks, draft->getRegions(), given)) {
    k.ops().setInsertionPointToEnd(&region.front());
    results = replay(block);
    statement.expect(1, results.size(), 2);
  }
  std::vector<Form> forms;
  for (auto [a, b] : llvm::zip(given[0], given[1])) {
    bool secondLeads = a->literal && (!b->literal || b->type(k).isF32());
    forms.push_back(secondLeads ? join(formOf(*b), *a) : join(formOf(*a), *b));
  }
  SmallVector<Type> types;
  for (auto [region, results] : llvm::zip(draft->getRegions(), given)) {
    k.ops().setInsertionPointToEnd(&region.front());
    types = llvm::to_vector(
        scf::YieldOp::create(k.ops(), as(results, forms)).getOperandTypes());
  }
  k.ops().setInsertionPointAfter(draft);
  auto branch =
      scf::IfOp::create(k.ops(), types, holds.value(),
                        /*addThenBlock=*/false, /*addElseBlock=*/false);
  for (auto [from, to] : llvm::zip(draft->getRegions(), branch->getRegions()))
    to.takeBody(from);
  draft.erase();
  receive(statement.out, branch.getResults(), forms);
}

} // namespace kernelgen::custom
