//===- Reference.cpp - What an operation's results must be, and cost ------===//

#include "kernelgen/Reference/Reference.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {

int64_t widthOf(const TensorSpec &tensor) {
  int64_t width = 1;
  for (const Expr &extent : tensor.shape)
    width *= extent.asConstant().value_or(1);
  return width;
}

int64_t CallContents::size(std::string_view name) const {
  for (const NamedSize &size : sizes.shapeSizes())
    if (size.name == name)
      return size.value;
  return 0;
}

std::span<const int32_t>
CallContents::indicesOf(const std::string &name) const {
  auto found = indices.find(name);
  return found == indices.end() ? std::span<const int32_t>() : found->second;
}

Tolerance Reference::toleranceFor(const TensorSpec &output) const {
  return {toleranceOf(output.type)};
}

void Reference::checkBatch(const Workload &workload) {
  constexpr int64_t maxBatch = 1 << 16;
  if (workload.batch < 1 || workload.batch > maxBatch)
    badInput("the batch is ", workload.batch, "; it must be from 1 to ",
             maxBatch);
}

void Reference::checkNoBatch(const Workload &workload) const {
  if (workload.batch != 1)
    badInput(problem.declaration().name,
             " has no batch; give it a larger size instead");
}

CallContents Reference::contentsOf(const Dispatcher &dispatcher,
                                   const Workload &workload) const {
  checkNoBatch(workload);
  Sizes sizes{{problem.declaration().size, workload.size}};
  if (workload.pack && !dispatcher.target().packings.empty()) {
    Sizes packed = sizes;
    packed.emplace(packedName, 1);
    if (dispatcher.findPlan(dispatcher.bindSizes(packed)))
      sizes = packed;
  }
  return {dispatcher.bindSizes(sizes)};
}

std::vector<int64_t> Reference::usualSizes() const {
  return {1, 16, 64, 256, 1024, 4096};
}

std::vector<Expr> Reference::extents() const {
  return {Expr::named(problem.declaration().size)};
}

void addProduct(Stage &stage, Tile tile, Format format, int64_t rows,
                int64_t columns, int64_t depth) {
  auto bitsOf = [](const OperandFormat &side) -> int {
    return side.isQuantised() ? 8 / packingOf(side.coding) : 16;
  };
  int rowBits = bitsOf(specOf(format).activations);
  int columnBits = bitsOf(specOf(format).weights);
  stage.work.operandBits = std::max(rowBits, columnBits);
  int64_t tiles = divideUp(rows, tile.m) * divideUp(columns, tile.n);
  double steps = static_cast<double>(tiles) * roundUp(depth, tile.k);
  stage.work.flops += 2.0 * rows * columns * depth;
  stage.tiled.tiles += tiles * tile.split;
  stage.tiled.flops += 2 * steps * tile.m * tile.n;
  // Rows of padding are out of bounds, and so cost no fetch.
  double liveRows = 1.0 * rows / std::max<int64_t>(divideUp(rows, tile.m), 1);
  stage.tiled.operandBytes +=
      steps * (liveRows * rowBits + tile.n * columnBits) / 8;
}

} // namespace kernelgen
