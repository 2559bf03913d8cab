//===- Strides.cpp - Where a tensor's elements lie ------------------------===//

#include "kernelgen/Runtime/Strides.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>
#include <numeric>

namespace kernelgen {
namespace {

template <typename... Parts>
[[noreturn]] void rejectStrides(const TensorSpec &spec, const TensorRef &tensor,
                                const Parts &...parts) {
  std::string strides = tensor.strides.empty() ? "of a contiguous tensor"
                                               : formatShape(tensor.strides);
  badInput("tensor '", spec.name, "' has shape ", formatShape(tensor.shape),
           " and strides ", strides, "; ", parts...);
}

void checkStride(const TensorSpec &spec, const TensorRef &tensor, size_t axis,
                 int64_t stride) {
  int64_t most = maxStride;
  if (!spec.maxStrides.empty())
    most = std::min(most, spec.maxStrides[axis]);
  if (stride < 0 || stride > most)
    rejectStrides(spec, tensor, "stride ", axis, " must be from 0 to ", most);
  if (stride * bytesOf(spec.type) % spec.alignment != 0)
    rejectStrides(spec, tensor, "stride ", axis, " must be a multiple of ",
                  spec.alignment, " bytes");
}

/// The elements that the tensor spans. One that is written must nest: each axis
/// steps over all those with lesser strides.
int64_t spanOf(const TensorSpec &spec, const TensorRef &tensor,
               const Footprint &footprint) {
  std::array<std::pair<int64_t, int64_t>, maxRank> axes;
  size_t count = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis)
    if (tensor.shape[axis] > 1)
      axes.at(count++) = {footprint.strides[axis], tensor.shape[axis]};
  std::ranges::sort(std::span(axes).first(count));

  constexpr int64_t maxSpan = int64_t{1} << 59;
  int64_t span = 1;
  for (auto [stride, extent] : std::span(axes).first(count)) {
    if (spec.role != TensorRole::Input && stride < span)
      rejectStrides(spec, tensor, "the rows of an output must not overlap");
    if (stride > (maxSpan - span) / (extent - 1))
      rejectStrides(spec, tensor, "it must span under 2^59 elements");
    span += stride * (extent - 1);
  }
  return span;
}

/// A tensor as runs of `length` bytes that start multiples of `period` apart.
struct Runs {
  int64_t period = 0, length = 0;
};

/// The axes whose stride in bytes is less than `least` make up a run.
Runs runsOf(const TensorRef &tensor, const Footprint &footprint,
            int64_t least) {
  Runs runs{0, bytesOf(tensor.type)};
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    int64_t stride = footprint.strides[axis] * bytesOf(tensor.type);
    if (stride < least)
      runs.length += stride * (tensor.shape[axis] - 1);
    else
      runs.period = std::gcd(runs.period, stride);
  }
  return runs;
}

} // namespace

Footprint footprintOf(const TensorSpec &spec, const TensorRef &tensor) {
  size_t rank = tensor.shape.size();
  if (!tensor.strides.empty() && tensor.strides.size() != rank)
    rejectStrides(spec, tensor, "it needs one stride for each dimension");
  Footprint footprint;
  if (std::ranges::count(tensor.shape, 0) != 0)
    return footprint;
  int64_t elementBytes = bytesOf(spec.type);
  if (!arrayBytes(tensor.shape, elementBytes) ||
      std::ranges::any_of(tensor.shape, [](int64_t n) { return n < 0; }))
    badInput("tensor '", spec.name, "' cannot have the shape ",
             formatShape(tensor.shape));

  footprint.alignment =
      std::gcd<int64_t>(tensor.address % maxAlignment, maxAlignment);
  int64_t dense = 1;
  for (size_t axis = rank; axis-- > 0; dense *= tensor.shape[axis]) {
    if (tensor.shape[axis] == 1)
      continue;
    int64_t stride = tensor.strides.empty() ? dense : tensor.strides[axis];
    if (spec.strided && axis + 1 < rank) {
      checkStride(spec, tensor, axis, stride);
      footprint.alignment =
          std::gcd(footprint.alignment, stride * elementBytes);
    } else if (stride != dense) {
      rejectStrides(spec, tensor,
                    spec.strided ? "its last stride must be 1"
                                 : "it must be row-major and contiguous");
    }
    footprint.strides[axis] = stride;
  }
  footprint.bytes = spanOf(spec, tensor, footprint) * elementBytes;
  return footprint;
}

/// They are if, modulo some period, their runs are apart.
bool areInterleaved(const TensorSpec &specA, const TensorRef &a,
                    const TensorSpec &specB, const TensorRef &b) {
  Footprint ofA = footprintOf(specA, a), ofB = footprintOf(specB, b);
  auto isApart = [&](int64_t least) {
    Runs runsA = runsOf(a, ofA, least), runsB = runsOf(b, ofB, least);
    int64_t period = std::gcd(runsA.period, runsB.period);
    if (period == 0)
      return false;
    int64_t gap =
        (static_cast<int64_t>(b.address - a.address) % period + period) %
        period;
    return gap >= runsA.length && period - gap >= runsB.length;
  };
  for (size_t axis = 0; axis < maxRank; ++axis)
    if (isApart(ofA.strides[axis] * bytesOf(a.type)) ||
        isApart(ofB.strides[axis] * bytesOf(b.type)))
      return true;
  return false;
}

} // namespace kernelgen
