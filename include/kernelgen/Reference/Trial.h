//===- Trial.h - Filling, running and judging one call ----------*- C++ -*-===//

#ifndef KERNELGEN_REFERENCE_TRIAL_H
#define KERNELGEN_REFERENCE_TRIAL_H

#include "kernelgen/Reference/Compare.h"
#include "kernelgen/Reference/TestData.h"

namespace kernelgen {

/// Returns whether the call ran to its end. A fault that the device reports
/// fails the verdict.
bool runCall(Invocation &call, Verdict &verdict);

/// The manifest's tensors and its problem could disagree, if it was edited.
void checkBytes(Invocation &call, std::string_view name, int64_t bytes);

template <typename Element>
void writeAll(Invocation &call, std::string_view name,
              std::span<const Element> elements) {
  checkBytes(call, name, elements.size_bytes());
  call.buffer(name).write(std::as_bytes(elements));
}

/// Which distinct row each input row holds. Where the reference cannot afford
/// them all, it computes a sample, and every input row copies one of the sample
/// at random. So no row of the output goes unjudged.
struct RowSample {
  RowSample(int64_t rows, int64_t flopsPerRow, Random &random);

  int64_t distinct;
  std::vector<int64_t> sourceOf;
};

/// Fills a tensor with copies of the rows of `sample`.
void writeSample(Invocation &call, std::string_view name, DataType type,
                 int64_t columns, const RowSample &sample,
                 const std::vector<std::vector<float>> &rows);

/// Fills a tensor with the rows that `make` gives, in order.
void writeRows(Invocation &call, std::string_view name, DataType type,
               int64_t rows, int64_t columns,
               const std::function<std::vector<float>(int64_t)> &make);

/// Hopper's fp8 instructions keep about 14 bits of a sum.
bool hasShortFp8Sums(const Program &program);

/// An output of floats, as rows along its last axis.
struct FloatOutput {
  std::string_view name;
  DataType type;
  int64_t columns;
  double tolerance;
  double leastScale = 0;
  /// Of each row; see Verdict::judgeRow.
  std::function<double(int64_t)> doubt = [](int64_t) { return 0.0; };
};

void judgeRows(Invocation &call, const FloatOutput &output,
               const std::function<std::vector<float>(int64_t)> &expectedRow,
               Verdict &verdict);

/// How a trial lays out its strided tensors. Gaps hold NaN, and must keep it.
enum class Spacing {
  Dense,
  /// Every axis has gaps of whole multiples of 16 bytes.
  Aligned,
  /// Neither the address nor the strides are multiples of 16 bytes.
  Unaligned
};

/// Tensors with different `variety` get different strides. If it is odd, the
/// last two axes that select a row change places in memory.
TensorLayout layOut(DataType type, std::span<const int64_t> shape,
                    Spacing spacing, int64_t variety);

} // namespace kernelgen

#endif // KERNELGEN_REFERENCE_TRIAL_H
