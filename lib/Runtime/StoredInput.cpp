//===- StoredInput.cpp - A checkpoint's tensor as an input ----------------===//

#include "StoredInput.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"

#include <cstring>
#include <utility>

namespace kernelgen {
namespace {

/// MXFP4 checkpoints give each block of 32 codes an axis of its own.
constexpr int64_t blockBytes = 16;

bool isScale(const TensorSpec &spec) { return spec.name.ends_with("_scale"); }

/// The 16-bit type that an f32 input is stored in, if any.
std::optional<DataType> narrowTypeOf(const TensorSpec &spec,
                                     const StoredTensor &stored) {
  for (DataType type : {DataType::BF16, DataType::F16})
    if (spec.type == DataType::F32 && stored.dtype == storedName(type))
      return type;
  return std::nullopt;
}

/// PyTorch's top-k gives its ids as int64.
bool isWidened(const TensorSpec &spec, const StoredTensor &stored) {
  return spec.type == DataType::I32 &&
         stored.dtype == storedName(DataType::I64);
}

std::vector<int32_t> narrowed(const TensorSpec &spec,
                              const StoredTensor &stored) {
  std::vector<int32_t> values;
  for (size_t at = 0; at < stored.data.size(); at += sizeof(int64_t)) {
    int64_t value = 0;
    std::memcpy(&value, &stored.data[at], sizeof value);
    if (!std::in_range<int32_t>(value))
      badInput("tensor '", spec.name, "' holds ", value,
               ", which does not fit in an i32");
    values.push_back(static_cast<int32_t>(value));
  }
  return values;
}

} // namespace

std::vector<int64_t> shapeAsInput(const TensorSpec &spec,
                                  const StoredTensor &stored) {
  bool isByte = spec.type == DataType::U8;
  if (stored.dtype != storedName(spec.type) && !narrowTypeOf(spec, stored) &&
      !isWidened(spec, stored) &&
      !(isByte && isScale(spec) && stored.dtype == "F8_E8M0"))
    badInput("tensor '", spec.name, "' has type ", stored.dtype,
             "; it must be ", storedName(spec.type));

  std::vector<int64_t> shape = stored.shape;
  size_t rank = spec.shape.size();
  if (shape.size() == rank + 1 && rank > 0 &&
      shape.back() == (isScale(spec) ? 1 : blockBytes) &&
      (isScale(spec) || isByte)) {
    // Only an empty tensor's extents can be large enough to overflow.
    shape[rank - 1] =
        std::min(shape[rank - 1], INT64_MAX / shape.back()) * shape.back();
    shape.pop_back();
  } else if (isScale(spec) && shape.size() + 1 == rank &&
             spec.shape.back().asConstant() == 1) {
    shape.push_back(1);
  }
  return shape;
}

void writeInput(const TensorSpec &spec, const StoredTensor &stored,
                DeviceBuffer &buffer) {
  if (isWidened(spec, stored)) {
    std::vector<int32_t> values = narrowed(spec, stored);
    return buffer.write(std::as_bytes(std::span(values)));
  }
  std::optional<DataType> narrow = narrowTypeOf(spec, stored);
  if (!narrow)
    return buffer.write(stored.data);
  std::vector<float> values(stored.data.size() / bytesOf(*narrow));
  decodeFloats(*narrow, stored.data, values);
  buffer.write(std::as_bytes(std::span(values)));
}

} // namespace kernelgen
