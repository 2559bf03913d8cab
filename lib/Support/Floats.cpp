//===- Floats.cpp - 16-bit floats, and arrays of any type -----------------===//

#include "kernelgen/Support/Floats.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <cstring>

namespace kernelgen {
namespace {

void checkArray(DataType type, size_t bytes, size_t elements) {
  if (!isFloat(type) || bytes != elements * bytesOf(type))
    internalError("cannot convert between ", bytes, " bytes of ", nameOf(type),
                  " and ", elements, " floats");
}

template <float (*Widen)(uint16_t)>
void decodeHalves(std::span<const std::byte> from, std::span<float> to) {
  for (size_t i = 0; i < to.size(); ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, &from[i * sizeof bits], sizeof bits);
    to[i] = Widen(bits);
  }
}

template <uint16_t (*Narrow)(float)>
void encodeHalves(std::span<const float> from, std::span<std::byte> to) {
  for (size_t i = 0; i < from.size(); ++i) {
    uint16_t bits = Narrow(from[i]);
    std::memcpy(&to[i * sizeof bits], &bits, sizeof bits);
  }
}

} // namespace

bool isFloat(DataType type) {
  return type == DataType::BF16 || type == DataType::F16 ||
         type == DataType::F32;
}

float roundTo(DataType type, float value) {
  if (type == DataType::BF16)
    return bf16ToFloat(floatToBf16(value));
  return type == DataType::F16 ? fp16ToFloat(floatToFp16(value)) : value;
}

void decodeFloats(DataType type, std::span<const std::byte> from,
                  std::span<float> to) {
  checkArray(type, from.size(), to.size());
  if (type == DataType::BF16)
    decodeHalves<bf16ToFloat>(from, to);
  else if (type == DataType::F16)
    decodeHalves<fp16ToFloat>(from, to);
  else
    std::ranges::copy(from, std::as_writable_bytes(to).begin());
}

void encodeFloats(DataType type, std::span<const float> from,
                  std::span<std::byte> to) {
  checkArray(type, to.size(), from.size());
  if (type == DataType::BF16)
    encodeHalves<floatToBf16>(from, to);
  else if (type == DataType::F16)
    encodeHalves<floatToFp16>(from, to);
  else
    std::ranges::copy(std::as_bytes(from), to.begin());
}

} // namespace kernelgen
