//===- Widened.cpp - Heads of fp8, as 16-bit floats -----------------------===//

#include "Widened.h"

#include "kernelgen/Kit/KeySource.h"
#include "kernelgen/Support/Math.h"

#include <bit>

namespace kernelgen {
namespace {

using enum DataType;

/// Varlen sequences count as one.
struct HeadShape {
  HeadShape(const AttentionProblem &p, const std::string &name)
      : batch(p.varlen ? Expr(1) : Expr::named("batch")),
        length(Expr::named(std::string(p.varlen ? "total_" : "seq_") +
                           (name == "q" ? "q" : "k"))),
        heads(name == "q" ? p.heads : p.kvHeads),
        width(name == "v" ? p.valueDim : p.headDim) {}

  Expr batch, length;
  int64_t heads, width;
};

} // namespace

const MatrixAtom *fp8AtomFor(const AttentionProblem &problem,
                             const Architecture &arch, int64_t size) {
  const MatrixAtom *atom = arch.findAtom(Coding::E4M3, size);
  return problem.fp8 && atom &&
                 roundUp(problem.headDim, KeySource::granule) %
                         atom->sliceDepth() ==
                     0
             ? atom
             : nullptr;
}

llvm::SmallVector<std::string> widenedHeads(const AttentionProblem &problem,
                                            const Architecture &arch,
                                            const Schedule &schedule) {
  if (!problem.fp8)
    return {};
  if (fp8AtomFor(problem, arch, schedule.atom))
    return {"v"};
  return {"q", "k", "v"};
}

Tensor widenedTensor(KernelBuilder &k, const AttentionProblem &problem,
                     const std::string &name) {
  auto [batch, length, heads, width] = HeadShape(problem, name);
  Tensor wide =
      k.tensor(name + "_widened", problem.type, {batch, heads, length, width});
  Val head = k.size(length).to(I64) * width;
  if (!problem.varlen)
    wide.strides.push_back(head * heads);
  wide.strides.append({k.constant(I64, width), head});
  return wide;
}

void buildWidenedHeads(const Site &site, const AttentionProblem &problem,
                       const std::string &name) {
  constexpr int64_t threads = 256, vector = 8, elements = 4 * threads * vector;
  KernelBuilder k(site, site.wavesOf(threads));
  auto [batch, length, heads, width] = HeadShape(problem, name);
  auto cols = static_cast<int64_t>(std::bit_ceil<uint64_t>(width));
  int64_t height = elements / cols;
  Expr tileCount = ceilDiv(length, height);
  k.setGrid({batch * tileCount * heads});
  Val tiles = k.size(tileCount), item = k.blockId(0) / heads;
  Val head = k.blockId(0) % heads, row = item % tiles * height;
  Sequence sequence{item / tiles, k.size(length)};

  Hints hints{.colsInside = cols == width};
  Val codes = sequence.headOf(k.tensor(name), head, width)
                  .load(k.coalesced({height, cols}, vector), row, 0, hints);
  sequence.headOf(widenedTensor(k, problem, name), head, width)
      .store(codes.unpack(Coding::E4M3, problem.type), row, 0, hints);
}

} // namespace kernelgen
