//===- ExpectedTrial.cpp - One run against a user's tensors ---------------===//

#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>

namespace kernelgen {
namespace {

/// The type of an expected tensor. A reference may have kept more precision.
DataType checkExpectedTensor(const TensorSpec &output,
                             const StoredTensor &stored,
                             const CallSizes &sizes) {
  if (std::vector<int64_t> shape = shapeOf(output, sizes);
      stored.shape != shape)
    badInput("the expected '", output.name, "' has shape ",
             formatShape(stored.shape), "; with these inputs it must be ",
             formatShape(shape));
  if (stored.dtype == storedName(output.type))
    return output.type;
  if (isFloat(output.type) && stored.dtype == storedName(DataType::F32))
    return DataType::F32;
  badInput("the expected '", output.name, "' has type ", stored.dtype,
           "; it must be ", storedName(output.type),
           bytesOf(output.type) == 2 ? " or F32" : "");
}

} // namespace

Verdict checkExpected(Invocation &call, const TensorFile &expected,
                      const std::optional<Problem> &problem) {
  if (call.outputs().empty())
    badInput("the bundle has no output to check");
  std::map<const TensorSpec *, DataType> storedTypes;
  for (const TensorSpec *output : call.outputs())
    storedTypes[output] =
        checkExpectedTensor(*output, expected.at(output->name), call.sizes());

  Verdict verdict;
  if (!runCall(call, verdict))
    return verdict;
  for (const TensorSpec *output : call.outputs()) {
    const StoredTensor &stored = expected.at(output->name);
    if (!isFloat(output->type)) {
      verdict.judgeIntegers(output->name, output->type,
                            call.buffer(output->name).readAll<std::byte>(),
                            stored.data);
      continue;
    }
    int64_t columns = stored.shape.empty() ? 1 : stored.shape.back();
    auto expectedRow = [&](int64_t row) {
      int64_t rowBytes = columns * bytesOf(storedTypes[output]);
      std::vector<float> values(columns);
      decodeFloats(storedTypes[output],
                   stored.data.subspan(row * rowBytes, rowBytes), values);
      return values;
    };
    auto [error, leastScale] = problem
                                   ? problem->reference()->toleranceFor(*output)
                                   : Tolerance{toleranceOf(output->type)};
    judgeRows(call, {output->name, output->type, columns, error, leastScale},
              expectedRow, verdict);
  }
  return verdict;
}

} // namespace kernelgen
