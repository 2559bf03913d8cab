//===- Arithmetic.cpp - How a target multiplies a format ------------------===//

#include "kernelgen/Kit/Arithmetic.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {

Arithmetic::Arithmetic(const ProductKind &kind, const Architecture &arch)
    : arch(arch),
      format(specOf(kind.type == DataType::I8 ? Format::Int8 : kind.format)),
      layerType(kind.type),
      // Only bf16 has the range of a scaled code.
      floatType(format.activations.isQuantised() ? DataType::BF16 : kind.type),
      b(kind.widened ? Coding::None : format.weights.coding),
      factors(floatType) {
  Coding coding = format.activations.coding;
  Factors own(coding, format.activations.scaling == Scaling::Power);
  if (b == Coding::E4M3Fnuz) {
    if (!arch.multiplies(b))
      badInput("weights are ", format.name,
               ", which only gfx942 multiplies; other targets take OCP's fp8");
    factors = a = b;
  } else if (coding != Coding::None && arch.multiplies(own)) {
    factors = own;
    a = coding;
  } else if (kind.packed && own == Factors(Coding::E4M3) &&
             arch.multiplies(Coding::E4M3Fnuz)) {
    factors = a = b = Coding::E4M3Fnuz;
  } else if (kind.packed && arch.atoms.front().isWarpgroup() &&
             (b == Coding::I4 ||
              (b == Coding::E2M1 && floatType == DataType::BF16))) {
    b = b == Coding::I4 ? Coding::I4Dealt : Coding::E2M1Dealt;
    panelDepth = mostUnpackedDepth;
  }
  // The widest rows that the copy engine swizzles.
  constexpr int64_t panelBytes = 128;
  if (kind.packed && arch.staging == Staging::Producer && !unpacks())
    panelDepth = panelBytes / bBytes(1);
  sumsTwice = scalesBlocks() || (a == Coding::E4M3 && arch.hasShortFp8Sums);
}

int64_t Arithmetic::aScaleBytes(int64_t depth) const {
  const OperandFormat &own = format.activations;
  return fetchesAScales()
             ? own.scaleCols(depth) * bytesOf(own.scaleType(layerType))
             : 0;
}

int64_t Arithmetic::bScaleBytes(int64_t depth) const {
  const OperandFormat &own = format.weights;
  return fetchesBScales()
             ? own.scaleCols(depth) * bytesOf(own.scaleType(layerType))
             : 0;
}

int64_t Arithmetic::leastDepth() const {
  // A row of a tile is at least one 16-byte vector.
  return std::max<int64_t>(b == Coding::None ? 0 : format.weights.reach,
                           16 * 2 / bBytes(2));
}

int64_t Arithmetic::slotBytes(const Schedule &s) const {
  auto [m, n, k] = s.tile;
  // The tensor data mover pads each row, and a producer aligns each tile.
  int64_t pad = arch.staging == Staging::TensorMover ? 16 : 0;
  int64_t scales = m * aScaleBytes(k) + n * bScaleBytes(k);
  if (arch.staging == Staging::Producer && scales)
    scales = std::max<int64_t>(scales, fetchesBScales() ? 2048 : 1024);
  // Zero points take no more room than scales.
  if (fetchesZeros())
    scales *= 2;
  return m * (aBytes(k) + pad) + n * (bBytes(k) + pad) + scales;
}

int64_t Arithmetic::words(const Schedule &s) const {
  int64_t sums = s.tile.m * s.tile.n;
  // Where a wave waits for each product anyway, two can take turns.
  int64_t seconds = arch.atoms.front().isWarpgroup() ? sums / 2 : sums;
  return sums + (sumsTwice ? seconds : 0) +
         (arch.staging == Staging::Registers ? slotBytes(s) / 4 : 0);
}

std::string Arithmetic::remark() const {
  if (a != Coding::None || !format.weights.isQuantised())
    return "";
  return strCat("; ", codingNames.nameOf(format.weights.coding),
                " is unpacked to ", nameOf(floatType),
                unpacks() ? "" : " first, in the workspace");
}

} // namespace kernelgen
