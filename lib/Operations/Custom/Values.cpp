//===- Values.cpp - Numbers and tiles, and their layouts ------------------===//

#include "Replay.h"

#include "kernelgen/Support/Text.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kernelgen::custom {
namespace {

using enum DataType;

constexpr int64_t maxTileElements = 1 << 20;

Bounds boundsOf(const std::string &op, const Nodes &operands) {
  if (operands.size() != 2)
    return {};
  const Bounds &a = operands[0]->bounds, &b = operands[1]->bounds;
  if (op == "add" || op == "sub")
    return op == "add" ? Bounds{a.low + b.low, a.high + b.high}
                       : Bounds{a.low - b.high, a.high - b.low};
  if (op == "max")
    return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (op == "min") {
    Bounds least{std::min(a.low, b.low), std::min(a.high, b.high), a.atMost,
                 a.below};
    least.atMost.insert(b.atMost.begin(), b.atMost.end());
    least.below.insert(b.below.begin(), b.below.end());
    return least;
  }
  if (op == "mod" && b.low >= 0)
    return {0, b.high - 1, {}, b.low > 0 ? b.atMost : std::set<std::string>()};
  if (a.low < 0 || b.low < 0)
    return {};
  if (op == "mul")
    return {a.low * b.low, a.high == 0 || b.high == 0 ? 0 : a.high * b.high};
  if (op == "floordiv")
    return {0, b.low > 0 ? std::floor(a.high / b.low) : INFINITY};
  return {};
}

} // namespace

Point broadcast(Point a, Point b) {
  for (Axis axis : bothAxes)
    if (a[axis] != b[axis] && std::min(a[axis], b[axis]) != 1)
      badInput("a ", spell(a), " tile meets a ", spell(b),
               " tile; each extent must be the same, or 1");
  return {std::max(a[Row], b[Row]), std::max(a[Col], b[Col])};
}

Layout collapsedTo(Layout layout, Point shape) {
  for (Axis axis : bothAxes)
    if (shape[axis] == 1)
      layout = layout.collapsed(axis);
  return layout;
}

std::string spell(Point shape) { return strCat(shape[Row], 'x', shape[Col]); }

int64_t constantOf(const Node &node, std::string_view what) {
  if (!node.size || !node.size->asConstant())
    badInput(what,
             " must be an integer that is known when the kernel is built");
  return *node.size->asConstant();
}

bool isAtMost(const Node &node, const Expr &size) {
  return node.bounds.atMost.contains(size.str()) ||
         (size.asConstant() && node.bounds.high <= *size.asConstant());
}

bool isIndexOf(const Node &node, const Expr &size) {
  return node.bounds.low >= 0 &&
         (node.bounds.below.contains(size.str()) ||
          (size.asConstant() && node.bounds.high < *size.asConstant()));
}

Replay::Replay(const Site &site, const Request &request, unsigned waves,
               Lessons &lessons)
    : k(site, waves), request(request), schedule(request.schedule),
      lessons(lessons) {}

void Replay::run() {
  locateAt(k, request.lines[request.grid.at]);
  k.op()->setLoc(k.ops().getLoc());
  // Every launch takes every tensor, so that the manifest has all their sizes.
  for (const TensorSpec &spec : request.kernel.tensors)
    tensorOf(spec);
  replay(request.kernel.block);
}

Nodes Replay::replay(const recorded::Block &block) {
  Location outer = k.ops().getLoc();
  for (const Statement &statement : block.body)
    request.lines.blame(statement.at, [&] {
      locateAt(k, request.lines[statement.at]);
      replay(statement);
    });
  k.ops().setLoc(outer);
  return llvm::map_to_vector<4>(block.gives,
                                [&](size_t id) { return byId.at(id); });
}

void Replay::replay(const Statement &statement) {
  const std::string &op = statement.op;
  if (statement.out.size() == 1 &&
      request.kernel.unused.contains(statement.out[0]))
    return;
  if (op == "tile") {
    statement.expect(4, 3);
    auto [height, width, depth] = schedule.tile;
    for (auto [id, extent] :
         llvm::zip(statement.out, std::array{height, width, depth}))
      byId[id] = &defineSize(extent);
    return;
  }
  Nodes operands = llvm::map_to_vector<4>(
      statement.in, [&](size_t id) { return byId.at(id); });
  auto give = [&](const Nodes &results) {
    statement.expect(operands.size(), results.size());
    for (auto [id, node] : llvm::zip(statement.out, results))
      byId[id] = node;
  };
  auto takes = [&](size_t count) {
    statement.expect(count, statement.out.size());
    return true;
  };
  std::optional<Expr> size;
  if (auto known = statement.out.empty()
                       ? request.kernel.sizes.end()
                       : request.kernel.sizes.find(statement.out[0]);
      known != request.kernel.sizes.end())
    size = known->second.given({{"tile_m", schedule.tile.m},
                                {"tile_n", schedule.tile.n},
                                {"tile_k", schedule.tile.k}});

  if (op == "grid")
    return replayGrid(statement, operands);
  if (op == "loop" || op == "stream")
    return replayFor(statement, operands);
  if (op == "while")
    return replayWhile(statement, operands);
  if (op == "if")
    return replayIf(statement, operands);
  if (op == "store" || op == "atomic_add" || op == "fetch_add")
    return write(statement, operands);
  if (op == "print")
    return print(statement, operands);
  if (size && (size->asConstant() || op == "size"))
    return give({&defineSize(*size)});
  if (std::optional<Element> literal = Element::ofLiteral(k, statement))
    return give({&define(*literal)});
  if (op == "scalar") {
    if (!arguments.contains(statement.word))
      arguments[statement.word] = k.scalar(statement.word);
    return give({&define(arguments[statement.word])});
  }
  if (op == "load")
    return give({&load(placeOf(statement.word, operands))});
  if (op == "dot")
    return give({&dot(operands)});
  if (op == "softmax" || op == "softmax_result")
    return give(softmax(statement, operands));
  if (op == "transpose" && takes(1))
    return give({&transpose(*operands[0])});
  if (op == "span" && (operands.size() == 3 || takes(2))) {
    Node *start = operands[0];
    Node *limit = operands.size() == 3 ? operands[2] : nullptr;
    int64_t length = constantOf(*operands[1], limit ? "the length of a slice"
                                                    : "the length of a span");
    // A slice is rounded up to a tile.
    if (limit && length > 0)
      length = llvm::PowerOf2Ceil(length);
    bool isWhole = !limit || start->bounds.high + length <= limit->bounds.low;
    return give({&defineSpan({start, limit, isWhole}, length)});
  }
  if (op == "full" && takes(3)) {
    auto extent = [&](const Node &node) {
      return node.span ? node.shape()[Col] : constantOf(node, "an extent");
    };
    Node *value = operands[2];
    Point shape{extent(*operands[0]), extent(*operands[1])};
    if (broadcast(shape, value->shape()) != shape)
      badInput("a ", spell(value->shape()), " tile cannot fill a ",
               spell(shape), " one");
    return give({&defineLoose(
        shape, [=, this](const Layout &to) { return in(*value, to); })});
  }
  if ((op.starts_with("reduce_") || op == "cumsum") && takes(1))
    return give({&reduce(statement, *operands[0])});

  Node &result = combine(statement, operands);
  if (size) {
    result.size = size;
    result.bounds.atMost.insert(size->str());
  }
  give({&result});
}

Node &Replay::define(const Element &element, Hold hold) {
  Node &node = nodes.emplace_back(Node{element, hold});
  if (node.val.isTile())
    node.mark = arith::ConstantIntOp::create(k.ops(), 0, 32);
  return node;
}

Node &Replay::defineLoose(Point shape,
                          std::function<Val(const Layout &)> remake) {
  Node &node = define(remake(usualLayout(shape)), Hold::Loose);
  node.remake = std::move(remake);
  return node;
}

Val Replay::sizeOf(const Expr &size) {
  if (std::optional<int64_t> constant = size.asConstant())
    return Element::ofInteger(*constant).typed(k);
  // The product tells the compiler that rows are whole vectors.
  int64_t unit = request.hasVectors && size.asName() &&
                         llvm::is_contained(request.kernel.rowNames, size.str())
                     ? rowMultiple
                     : 1;
  if (!arguments.contains(size.str()))
    arguments[size.str()] = k.size(size / unit);
  return arguments[size.str()] * unit;
}

Node &Replay::defineSize(const Expr &size) {
  std::optional<int64_t> constant = size.asConstant();
  Node &node = define(constant ? Element::ofInteger(*constant) : sizeOf(size));
  node.size = size;
  node.bounds = {static_cast<double>(constant.value_or(0)),
                 static_cast<double>(constant.value_or(INT32_MAX)),
                 {size.str()}};
  return node;
}

Node &Replay::defineSpan(const Span &span, int64_t length) {
  Val start = indexOf(*span.start, "the start of a span");
  Node &node = defineLoose({1, length}, [=, this](const Layout &layout) {
    return k.indices(layout, Col) + start;
  });
  node.span = span;
  node.bounds = {span.start->bounds.low, span.start->bounds.high + length - 1};
  return node;
}

Layout Replay::usualLayout(Point shape) const {
  if (!llvm::all_of(shape, isPowerOfTwo) ||
      static_cast<double>(shape[Row]) * shape[Col] > maxTileElements)
    badInput("the tile is ", spell(shape),
             "; its extents must be powers of two, and its elements at most ",
             maxTileElements);
  const TensorSpec &first = request.kernel.tensors.front();
  return k.coalesced(
      shape, std::clamp<int64_t>(shape[Row] * shape[Col] / k.threads(), 1,
                                 maxAlignment / bytesOf(first.type)));
}

void Replay::beside(const Node &node, function_ref<void()> make) {
  OpBuilder::InsertionGuard guard(k.ops());
  Location outer = k.ops().getLoc();
  k.ops().setInsertionPoint(node.mark);
  k.ops().setLoc(node.mark->getLoc());
  make();
  k.ops().setLoc(outer);
}

Val Replay::in(Node &node, const Layout &layout) {
  if (!node.val.isTile())
    return node.typed(k).broadcast(layout);
  Layout own = collapsedTo(layout, node.shape());
  for (const Val &form :
       llvm::concat<const Val>(ArrayRef(node.val), node.forms))
    if (form.layout() == own)
      return form.broadcast(layout);
  Val form;
  beside(node, [&] {
    if (node.remake)
      form = node.remake(own);
    else if (node.type(k).isInteger(1) && !own.sameThreads(node.val.layout()))
      form = node.val.to(I32).convert(own) > 0;
    else
      form = node.val.convert(own);
  });
  return node.forms.emplace_back(form).broadcast(layout);
}

Val Replay::numberOf(const Node &node, std::string_view what) {
  if (!node.val.isTile())
    return node.typed(k);
  if (node.shape() != Point{1, 1})
    badInput(what, " is a ", spell(node.shape()),
             " tile; it must be one number");
  Type type = node.type(k);
  if (type.isInteger(1))
    return node.val.to(I32).number() > 0;
  if (type.isInteger(64))
    badInput(what, " is a tile of i64; convert it with to()");
  DataType own = *kg::toDataType(type);
  return type.isInteger()
             ? node.val.to(I32).number().to(own)
             : node.val.to(F32).bitsAs(I32).number().bitsAs(F32).to(own);
}

Val Replay::conditionOf(const Node &node) {
  Val number = numberOf(node, "the condition");
  return number.value().getType().isInteger(1) ? number : (number == 0) ^ 1;
}

Val Replay::indexOf(const Node &node, std::string_view what) {
  if (!node.type(k).isInteger(32))
    badInput(what, " is ", spell(node.type(k)), "; it must be i32");
  return numberOf(node, what);
}

Node &Replay::transpose(Node &tile) {
  if (!tile.val.isTile())
    return tile;
  if (tile.turned)
    return *tile.turned;
  auto remake = [this, &tile](const Layout &layout) {
    return in(tile, layout.transposed()).transpose();
  };
  Node &node = define(tile.val.transpose(), tile.hold);
  if (tile.hold == Hold::Loose)
    node.remake = remake;
  node.turned = &tile;
  node.bounds = tile.bounds;
  return node;
}

Node &Replay::combine(const Statement &statement, const Nodes &operands) {
  const std::string &op = statement.op;
  if (op == "to" && operands.size() == 1 && !operands[0]->literal &&
      kg::toDataType(operands[0]->type(k)) == statement.type())
    return *operands[0];
  if (operands.size() == 2 && (op == "add" || op == "sub")) {
    // A span that has moved is still one.
    size_t which = op == "add" && !operands[0]->span;
    Node &span = *operands[which], *by = operands[1 - which];
    if (span.span && !by->val.isTile() && by->type(k).isInteger(32)) {
      Span moved = *span.span;
      moved.start = &combine(statement, {moved.start, by});
      if (moved.limit)
        moved.limit = &combine(statement, {moved.limit, by});
      return defineSpan(moved, span.shape()[Col]);
    }
  }
  if ((op == "floordiv" || op == "mod") && operands.size() == 2 &&
      operands[1]->bounds.low == 0 && operands[1]->bounds.high == 0)
    badInput("the divisor is 0");

  bool notNegative =
      llvm::all_of(operands, [](Node *each) { return each->bounds.low >= 0; });
  auto make = [=, this, &statement](const Layout &layout) {
    SmallVector<Element> elements;
    for (Node *each : operands)
      elements.push_back(each->val.isTile() ? in(*each, layout)
                                            : static_cast<Element &>(*each));
    return compute(k, statement, elements, notNegative);
  };
  Point shape{1, 1};
  for (Node *each : operands)
    shape = broadcast(shape, each->shape());
  Node *leader = nullptr;
  for (Node *each : operands)
    if (each->val.isTile() && each->shape() == shape &&
        each->hold > (leader ? leader->hold : Hold::Loose))
      leader = each;
  bool isTile = llvm::any_of(operands, [](Node *x) { return x->val.isTile(); });
  Node &result = leader   ? define(make(leader->val.layout()), leader->hold)
                 : isTile ? defineLoose(shape, make)
                          : define(make({}));
  if (result.type(k).isInteger(32))
    result.bounds = boundsOf(op, operands);
  return result;
}

/// Its word is the axis, or empty for all elements.
Node &Replay::reduce(const Statement &statement, Node &tile) {
  if (!tile.val.isTile())
    badInput("only a tile can be reduced, and this is one number");
  Val val = tile.val;
  if (Type type = tile.type(k); !type.isF32() && !type.isInteger(32))
    badInput("a reduction takes f32 or i32, not ", spell(type),
             "; convert it with to()");
  Hold hold = std::max(tile.hold, Hold::Settled);
  Axis axis = statement.word == "0" ? Row : Col;
  if (statement.op == "cumsum") {
    // Waves must hold the highest bits of the axis.
    Point shape = tile.shape();
    Layout layout =
        k.coalesced({shape[otherAxis(axis)], shape[axis]},
                    std::max<int64_t>(shape[axis] / k.threads(), 1));
    return define(
        in(tile, axis == Col ? layout : layout.transposed()).runningSum(axis));
  }
  kg::Combiner combiner = statement.op == "reduce_sum"   ? kg::Combiner::Add
                          : statement.op == "reduce_max" ? kg::Combiner::Max
                                                         : kg::Combiner::Min;
  val = val.reduce(combiner, axis);
  if (!statement.word.empty())
    return define(val, hold);
  return define(numberOf(define(val.reduce(combiner, Row)), "the result"));
}

} // namespace kernelgen::custom
