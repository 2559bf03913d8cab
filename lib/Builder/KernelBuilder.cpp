//===- KernelBuilder.cpp - What kernels are written in --------------------===//

#include "kernelgen/Builder/KernelBuilder.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kernelgen {
namespace {

template <typename Range>
SmallVector<Value> unwrap(const Range &wrappers) {
  return llvm::map_to_vector(wrappers, [](auto item) { return item.value(); });
}

/// Threads keep their rows, and share out `cols` columns in vectors.
Layout withSameRows(const Layout &model, int64_t cols, int64_t vector) {
  Layout layout = model.collapsed(Col);
  unsigned next = 0;
  for (; next < log2Of(vector); ++next)
    layout.registers.insert(layout.registers.begin() + next,
                            TileBit::col(next));
  for (TileBit &bit : llvm::concat<TileBit>(layout.lanes, layout.waves))
    if (!bit.axis && next < log2Of(cols))
      bit = TileBit::col(next++);
  while (next < log2Of(cols))
    layout.registers.push_back(TileBit::col(next++));
  return layout;
}

Hints hintsFor(Memory view, int64_t end) {
  llvm::APInt cols;
  bool isKnown = matchPattern(
      view.value().getDefiningOp<kg::ViewOp>().getCols(), m_ConstantInt(&cols));
  return {.colsInside = isKnown && cols.sge(end)};
}

} // namespace

KernelBuilder::KernelBuilder(const Site &site, unsigned waves)
    : site(site), gpu(kg::targetOf(site.module)), waveCount(waves),
      builder(
          NameLoc::get(StringAttr::get(site.module->getContext(), site.name)),
          site.module->getContext()) {
  builder.setListener(&listener);
  builder.setInsertionPointToEnd(this->site.module.getBody());
  kg::KernelOp::Properties properties;
  properties.sym_name = builder.getStringAttr(site.name);
  properties.function_type = TypeAttr::get(builder.getFunctionType({}, {}));
  properties.waves = builder.getI32IntegerAttr(waves);
  kernel = kg::KernelOp::create(builder, TypeRange(), ValueRange(), properties);
  builder.createBlock(&kernel.getBodyRegion());
}

ArrayAttr KernelBuilder::toAttribute(ArrayRef<Expr> expressions) {
  return builder.getArrayAttr(
      llvm::map_to_vector(expressions, [&](const Expr &expr) -> Attribute {
        return builder.getStringAttr(expr.str());
      }));
}

void KernelBuilder::setGrid(ArrayRef<Expr> grid) {
  kernel.setGridAttr(toAttribute(grid));
}

Value KernelBuilder::addArgument(Type type,
                                 ArrayRef<NamedAttribute> attributes) {
  unsigned index = kernel.getNumArguments();
  (void)kernel.insertArgument(
      index, type, builder.getDictionaryAttr(attributes), builder.getLoc());
  return kernel.getArgument(index);
}

Tensor KernelBuilder::addPointer(StringRef name, DataType type,
                                 ArrayRef<Expr> shape) {
  MLIRContext *context = builder.getContext();
  Type pointer =
      kg::PointerType::get(context, kg::toElementType(context, type));
  Value argument = addArgument(
      pointer, {{kg::KernelOp::nameKey, builder.getStringAttr(name)},
                {kg::KernelOp::shapeKey, toAttribute(shape)}});
  if (kg::toDataType(kg::elementOf(pointer)) != type)
    markArgument(kg::KernelOp::dtypeKey, builder.getStringAttr(nameOf(type)));
  return {builder, argument};
}

/// Marks the latest.
void KernelBuilder::markArgument(StringRef key, Attribute value) {
  kernel.setArgAttr(kernel.getNumArguments() - 1, key, value);
}

bool KernelBuilder::has(StringRef tensor) const {
  return std::ranges::count(site.tensors, tensor, &TensorSpec::name) != 0;
}

Tensor KernelBuilder::tensor(StringRef name, int64_t alignment) {
  auto spec = std::ranges::find(site.tensors, name, &TensorSpec::name);
  if (spec == site.tensors.end())
    internalError(site.name, " takes the tensor '", name.str(),
                  "', but its operation declares ",
                  commaList(site.tensors, &TensorSpec::name));
  Tensor result = addPointer(name, spec->type, spec->shape);
  constexpr std::array roles{"read", "written", "updated"};
  markArgument(kg::KernelOp::roleKey,
               builder.getStringAttr(roles[static_cast<size_t>(spec->role)]));
  if (spec->optional)
    markArgument(kg::KernelOp::optionalKey,
                 spec->with.empty() ? Attribute(builder.getUnitAttr())
                                    : builder.getStringAttr(spec->with));
  if (!spec->unless.empty())
    markArgument(kg::KernelOp::unlessKey, builder.getStringAttr(spec->unless));
  if (!spec->strided)
    return result;

  alignment = std::max(alignment, spec->alignment);
  markArgument(kg::KernelOp::stridesKey,
               builder.getDenseI64ArrayAttr(spec->maxStrides));
  markArgument(kg::KernelOp::alignmentKey,
               builder.getI64IntegerAttr(alignment));
  for (size_t axis = 0; axis + 1 < spec->shape.size(); ++axis) {
    Value stride =
        addArgument(builder.getI64Type(),
                    {{kg::KernelOp::valueKey,
                      builder.getStringAttr(spec->strideName(axis))}});
    result.strides.emplace_back(
        builder, kg::AssumeOp::create(
                     builder, stride, alignment / bytesOf(spec->type),
                     builder.getI64IntegerAttr(spec->maxStrides[axis])));
  }
  return result;
}

Tensor KernelBuilder::tensor(StringRef name, DataType type,
                             ArrayRef<Expr> shape) {
  if (has(name))
    return tensor(name);
  Tensor result = addPointer(name, type, shape);
  markArgument(kg::KernelOp::roleKey, builder.getStringAttr("workspace"));
  return result;
}

Tensor KernelBuilder::packedTensor(StringRef tag, StringRef name, DataType type,
                                   ArrayRef<Expr> shape) {
  Tensor result = addPointer(name, type, shape);
  markArgument(kg::KernelOp::packedKey, builder.getStringAttr(tag));
  return result;
}

Val KernelBuilder::size(const Expr &value, std::optional<int64_t> max) {
  Value size = addArgument(
      builder.getI32Type(),
      {{kg::KernelOp::valueKey, builder.getStringAttr(value.str())}});
  if (max)
    size = kg::AssumeOp::create(builder, size, /*multiple_of=*/1,
                                builder.getI64IntegerAttr(*max));
  return {builder, size};
}

Val KernelBuilder::scalar(StringRef name) {
  auto spec = std::ranges::find(site.scalars, name, &ScalarSpec::name);
  if (spec == site.scalars.end())
    internalError(site.name, " takes the scalar '", name.str(),
                  "', which is not a number of its problem");
  return {builder,
          addArgument(builder.getF32Type(),
                      {{kg::KernelOp::nameKey, builder.getStringAttr(name)},
                       {kg::KernelOp::defaultKey,
                        builder.getF32FloatAttr(spec->usual)}})};
}

Val KernelBuilder::blockId(unsigned dimension) {
  return {builder, kg::BlockIdOp::create(builder, dimension)};
}

Val KernelBuilder::constant(DataType type, Val literal) {
  return {builder,
          literal.as(builder, kg::toElementType(builder.getContext(), type))};
}

Val KernelBuilder::indices(const Layout &layout, Axis axis) {
  Type type =
      kg::tileType(layout.collapsed(otherAxis(axis)), builder.getI32Type());
  return {builder, kg::IotaOp::create(builder, type, axis)};
}

kg::SharedType KernelBuilder::sharedType(Point shape, DataType type) {
  MLIRContext *context = builder.getContext();
  return kg::SharedType::get(context, shape, kg::toElementType(context, type),
                             {});
}

Memory KernelBuilder::shared(Point shape, DataType type) {
  return {builder, kg::AllocOp::create(builder, sharedType(shape, type))};
}

void KernelBuilder::barrier() { kg::BarrierOp::create(builder); }

void KernelBuilder::publish(bool isGlobal) {
  kg::PublishOp::create(builder, isGlobal);
}

Layout KernelBuilder::coalesced(Point shape, int64_t vector) const {
  return Layout::coalesced(shape, vector, gpu.arch().waveSize, waveCount);
}

Layout KernelBuilder::fetchedRows(Memory view, Point shape) const {
  auto tile = kg::SharedType::get(builder.getContext(), shape,
                                  kg::elementOf(view.value().getType()), {});
  return kg::fetchLayout(gpu.arch(), waveCount, tile).collapsed(Col);
}

Val KernelBuilder::mma(const Factor &a, const Factor &b, Val accumulator,
                       bool readAhead, std::optional<Val> rows, Where where) {
  locate(builder, where);
  Value left = a.tile;
  // Not on every target is one product's result laid out like an operand.
  if (kg::isTile(left.getType()) && a.coding == Coding::None) {
    Layout held = kg::layoutOf(left), sums = accumulator.layout();
    const MatrixAtom &atom = *gpu.arch().findAtom(
        *kg::toDataType(kg::elementOf(left.getType())), sums);
    if (!atom.takesOperand(sums, MmaSide::A, held, held)) {
      // It grows, so whatever else needs its sources had better finish first.
      kg::PhaseOp::create(builder);
      left =
          Val(builder, left)
              .convert(atom.operandLayout(sums, MmaSide::A, held.shape()[Col]))
              .value();
    }
  }
  SmallVector<Value> scales{a.scales, b.scales};
  llvm::erase(scales, Value());
  auto op = kg::MmaOp::create(builder, left, b.tile, accumulator.value(),
                              scales, {a.coding, b.coding}, readAhead,
                              rows ? toIndex(*rows) : Value());
  if (b.zeros)
    op.getZerosMutable().assign(b.zeros);
  op.setE4m3Scales(b.hasE4m3Scales);
  return {builder, op};
}

Val KernelBuilder::unpack(const Factor &codes, const Layout &layout,
                          DataType type) {
  Type element = kg::toElementType(builder.getContext(), type);
  return {builder,
          kg::UnpackOp::create(builder, kg::tileType(layout, element),
                               codingNames.nameOf(codes.coding), codes.tile,
                               codes.scales, codes.zeros, codes.hasE4m3Scales)};
}

bool KernelBuilder::staysInRegisters(int64_t depth, const MatrixAtom &atom,
                                     const Layout &accumulator) {
  int64_t mostWords = accumulator.shape()[Row] > 16 ? 128 : 80;
  int64_t slice = atom.sliceDepth();
  return !atom.isWarpgroup() &&
         atom.operandLayout(accumulator, MmaSide::A, slice).registerCount() *
                 bytesOf(atom.factors.type) * depth / slice <=
             4 * mostWords;
}

Vals KernelBuilder::loadOperands(ArrayRef<LeftOperand> operands,
                                 const MatrixAtom &atom,
                                 const Layout &accumulator) {
  int64_t total = 0;
  for (const LeftOperand &operand : operands)
    total += operand.depth;
  int64_t vector = maxAlignment / bytesOf(atom.factors.type);
  auto layoutFor = [&](int64_t depth) {
    if (staysInRegisters(total, atom, accumulator))
      return atom.operandLayout(accumulator, MmaSide::A, depth);
    return atom.isWarpgroup()
               ? withSameRows(accumulator, depth, vector)
               : coalesced({accumulator.shape()[Row], depth}, vector);
  };
  Vals tiles;
  for (const auto &[view, row, col, depth] : operands)
    tiles.push_back(
        view.load(layoutFor(depth), row, col, hintsFor(view, col + depth)));
  return tiles;
}

SmallVector<Value> KernelBuilder::keepOperands(const Vals &tiles,
                                               const MatrixAtom &atom,
                                               const Layout &accumulator) {
  int64_t total = 0;
  for (const Val &tile : tiles)
    total += tile.layout().shape()[Col];
  if (staysInRegisters(total, atom, accumulator))
    return unwrap(tiles);
  Memories kept;
  for (const Val &tile : tiles)
    kept.push_back(shared(tile.layout().shape(), atom.factors.type));
  barrier();
  for (auto [tile, memory] : llvm::zip(tiles, kept))
    memory.store(tile, 0, 0, inside);
  barrier();
  return unwrap(kept);
}

Vals KernelBuilder::withOperands(
    ArrayRef<LeftOperand> operands, const MatrixAtom &atom,
    const Layout &accumulator, unsigned slots, const Vals &inits,
    function_ref<Vals(ValueRange, const Vals &)> body) {
  if (gpu.arch().staging != Staging::Producer)
    return body(keepOperands(loadOperands(operands, atom, accumulator), atom,
                             accumulator),
                inits);
  auto fetch = [&](Val) {
    Memories tiles;
    for (const auto &[view, row, col, depth] : operands)
      tiles.push_back(view.fetch({accumulator.shape()[Row], depth}, row, col,
                                 hintsFor(view, col + depth)));
    return tiles;
  };
  return stream(1, slots, /*ragged=*/false, inits, fetch,
                [&](Val, const Memories &tiles, const Vals &carried) {
                  return body(unwrap(tiles), carried);
                });
}

Vals KernelBuilder::wrap(ValueRange values) {
  Vals vals;
  for (Value value : values)
    vals.emplace_back(builder, value);
  return vals;
}

void KernelBuilder::when(Val condition, function_ref<void()> body) {
  when(condition, Vals(), [&] {
    body();
    return Vals();
  });
}

Val KernelBuilder::when(Val condition, Val otherwise,
                        function_ref<Val()> body) {
  return when(condition, Vals{otherwise}, [&] { return Vals{body()}; })[0];
}

Vals KernelBuilder::when(Val condition, const Vals &otherwise,
                         function_ref<Vals()> body) {
  auto take = [&](OpBuilder &, Location) {
    scf::YieldOp::create(builder, unwrap(body()));
  };
  auto skip = [&](OpBuilder &, Location) {
    scf::YieldOp::create(builder, unwrap(otherwise));
  };
  if (otherwise.empty())
    return wrap(
        scf::IfOp::create(builder, condition.value(), take).getResults());
  return wrap(
      scf::IfOp::create(builder, condition.value(), take, skip).getResults());
}

void KernelBuilder::loop(Val begin, Val end, Val step,
                         function_ref<void(Val)> body) {
  loop(begin, end, step, {}, [&](Val index, const Vals &) {
    body(index);
    return Vals();
  });
}

Vals KernelBuilder::loop(Val begin, Val end, Val step, const Vals &inits,
                         function_ref<Vals(Val, const Vals &)> body) {
  std::array bounds{toIndex(begin), toIndex(end), toIndex(step)};
  auto loop = scf::ForOp::create(
      builder, bounds[0], bounds[1], bounds[2], unwrap(inits),
      [&](OpBuilder &, Location, Value index, ValueRange carried) {
        scf::YieldOp::create(builder,
                             unwrap(body({builder, index}, wrap(carried))));
      });
  return wrap(loop.getResults());
}

Vals KernelBuilder::loopWhile(const Vals &inits,
                              function_ref<Val(const Vals &)> holds,
                              function_ref<Vals(const Vals &)> body) {
  SmallVector<Value> first = unwrap(inits);
  auto loop = scf::WhileOp::create(
      builder, ValueRange(first).getTypes(), first,
      [&](OpBuilder &, Location, ValueRange carried) {
        scf::ConditionOp::create(builder, holds(wrap(carried)).value(),
                                 carried);
      },
      [&](OpBuilder &, Location, ValueRange carried) {
        scf::YieldOp::create(builder, unwrap(body(wrap(carried))));
      });
  return wrap(loop.getResults());
}

Vals KernelBuilder::stream(
    Val steps, unsigned slots, bool ragged, const Vals &inits,
    function_ref<Memories(Val)> fetch,
    function_ref<Vals(Val, const Memories &, const Vals &)> compute) {
  SmallVector<Value> carried = unwrap(inits);
  auto stream = kg::StreamOp::create(builder, ValueRange(carried).getTypes(),
                                     toIndex(steps), carried, slots, ragged);
  OpBuilder::InsertionGuard guard(builder);
  auto startRegion = [&](Region &region) {
    Block *block = builder.createBlock(&region, {}, builder.getI32Type(),
                                       builder.getLoc());
    return Val(builder, block->getArgument(0));
  };
  auto receive = [&](Value value) {
    return stream.getCompute().addArgument(value.getType(), builder.getLoc());
  };

  SmallVector<Value> fetched = unwrap(fetch(startRegion(stream.getFetch())));
  kg::YieldOp::create(builder, fetched);

  Val step = startRegion(stream.getCompute());
  Memories tiles;
  for (Value tile : fetched)
    tiles.emplace_back(builder, receive(tile));
  Vals values;
  for (Value value : carried)
    values.emplace_back(builder, receive(value));
  kg::YieldOp::create(builder, unwrap(compute(step, tiles, values)));
  return wrap(stream.getResults());
}

} // namespace kernelgen
