//===- Quantise.cpp - Codes and scales, plainly ---------------------------===//

#include "kernelgen/Reference/Quantise.h"

#include "kernelgen/Support/Floats.h"

#include <algorithm>

namespace kernelgen {
namespace {

constexpr int powerBias = 127;

struct SmallFloat {
  int exponentBits, fractionBits;

  /// Of the least normal number.
  int leastExponent() const { return 2 - (1 << (exponentBits - 1)); }
};

SmallFloat shapeOf(Coding coding) {
  return coding == Coding::E2M1 ? SmallFloat{2, 1} : SmallFloat{4, 3};
}

float nearestCode(Coding coding, float value) {
  if (coding == Coding::I8)
    return std::clamp(std::nearbyint(value), -128.0F, 127.0F);
  if (value == 0 || std::isnan(value))
    return value;
  SmallFloat shape = shapeOf(coding);
  auto most = static_cast<float>(greatestCode(coding));
  value = std::clamp(value, -most, most);
  float step =
      std::ldexp(1.0F, std::max(std::ilogb(value), shape.leastExponent()) -
                           shape.fractionBits);
  return std::nearbyint(value / step) * step;
}

float scaleFor(const OperandFormat &format, float peak, float staticScale) {
  auto most = static_cast<float>(greatestCode(format.coding));
  if (format.scaling == Scaling::Static)
    return staticScale;
  if (!std::isfinite(peak))
    return NAN;
  if (!format.hasPowers())
    return std::max(peak / most, leastScale);
  int exponent =
      peak == 0 ? -powerBias
                : std::max(std::ilogb(peak) - std::ilogb(most), -powerBias);
  return std::ldexp(1.0F,
                    exponent + (peak > std::ldexp(double{most}, exponent)));
}

float codeFor(const OperandFormat &format, float value, float scale) {
  return nearestCode(format.coding, value * (1 / scale));
}

float peakOf(Row values) {
  float peak = 0;
  for (float value : values)
    peak = std::isnan(value) ? INFINITY : std::max(peak, std::abs(value));
  return peak;
}

size_t reachOf(const OperandFormat &format, Row row) {
  return format.reach ? format.reach : row.size();
}

} // namespace

float decodeCode(Coding coding, uint8_t bits) {
  if (coding == Coding::I8)
    return static_cast<int8_t>(bits);
  if (coding == Coding::I4)
    return static_cast<float>(bits - 8);
  if (coding == Coding::E4M3Fnuz && bits == 0x80)
    return NAN;
  SmallFloat shape = shapeOf(coding);
  int one = 1 << shape.fractionBits, sign = one << shape.exponentBits;
  int exponent = bits % sign / one, fraction = bits % one;
  if (coding == Coding::E4M3 && bits % sign == sign - 1)
    return NAN;
  float magnitude = std::ldexp(
      static_cast<float>(exponent ? one + fraction : fraction),
      std::max(exponent - 1, 0) + shape.leastExponent() - shape.fractionBits);
  if (coding == Coding::E4M3Fnuz)
    magnitude /= 2;
  return bits & sign ? -magnitude : magnitude;
}

uint8_t nearestByte(Coding coding, float value) {
  if (coding == Coding::I8)
    return static_cast<int8_t>(nearestCode(coding, value));
  bool isFnuz = coding == Coding::E4M3Fnuz;
  if (std::isnan(value))
    return isFnuz ? 0x80 : 0x7f;
  // Codes ascend with their bytes, and a tie goes to the even one.
  auto roundsHigher = [&](int bits) {
    float middle =
        (decodeCode(coding, bits) + decodeCode(coding, bits + 1)) / 2;
    return std::abs(value) > middle || (std::abs(value) == middle && bits % 2);
  };
  int bits = 0, most = isFnuz ? 0x7f : 0x7e;
  for (int step = 64; step > 0; step /= 2)
    if (bits + step <= most && roundsHigher(bits + step - 1))
      bits += step;
  return bits | (std::signbit(value) && (bits != 0 || !isFnuz) ? 0x80 : 0);
}

float decodePower(uint8_t bits) {
  return bits == UINT8_MAX ? NAN : std::ldexp(1.0F, bits - powerBias);
}

void applyScales(Row codes, Row scales, std::span<float> values) {
  size_t reach = codes.size() / scales.size();
  for (size_t run = 0; run < scales.size(); ++run) {
    float scale = scales[run];
    for (size_t i = run * reach; i < (run + 1) * reach; ++i)
      values[i] = codes[i] * scale;
  }
}

std::vector<float> QuantisedRow::values() const {
  std::vector<float> scaled(codes.size());
  applyScales(codes, scales, scaled);
  return scaled;
}

QuantisedRow quantise(const OperandFormat &format, Row row, float staticScale) {
  QuantisedRow result;
  size_t reach = reachOf(format, row);
  for (size_t first = 0; first < row.size(); first += reach) {
    Row run = row.subspan(first, reach);
    float scale =
        result.scales.emplace_back(scaleFor(format, peakOf(run), staticScale));
    for (float value : run)
      result.codes.push_back(codeFor(format, value, scale));
  }
  return result;
}

StoredRow::StoredRow(const FormatSpec &format, const QuantisedRow &row) {
  float gain = format.storedCoding() == Coding::E4M3Fnuz ? 2 : 1;
  for (float code : row.codes)
    codes.push_back(std::byte{nearestByte(format.storedCoding(), code / gain)});
  for (float scale : row.scales) {
    scale *= gain;
    if (format.activations.scaling == Scaling::Power)
      scales.push_back(std::byte(std::ilogb(scale) + powerBias));
    else if (format.activations.scaling != Scaling::Static)
      std::ranges::copy(std::as_bytes(std::span(&scale, 1)),
                        std::back_inserter(scales));
  }
}

std::vector<float> StoredRow::values(const FormatSpec &format,
                                     float staticScale) const {
  QuantisedRow row;
  for (std::byte code : codes)
    row.codes.push_back(decodeCode(format.storedCoding(), uint8_t(code)));
  if (format.activations.scaling == Scaling::Static) {
    row.scales = {staticScale};
  } else if (format.activations.scaling == Scaling::Power) {
    for (std::byte power : scales)
      row.scales.push_back(decodePower(uint8_t(power)));
  } else {
    row.scales.resize(scales.size() / sizeof(float));
    decodeFloats(DataType::F32, scales, row.scales);
  }
  return row.values();
}

std::vector<float> doubtsOf(const OperandFormat &format,
                            const UncertainRow &row, float staticScale) {
  // Quantising is monotonic in a value and in its scale, so their ends suffice.
  auto moved = [&](float away) {
    std::vector<float> values = row.values;
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = roundTo(
          row.type, values[i] + away * std::copysign(row.errors[i], values[i]));
    return values;
  };
  std::vector<float> inner = moved(-1), outer = moved(1);
  std::vector<float> usual = quantise(format, moved(0), staticScale).values();
  std::vector<float> doubts(usual.size());
  size_t reach = reachOf(format, usual);
  for (size_t first = 0; first < usual.size(); first += reach) {
    for (Row peaks : {Row(inner), Row(outer)}) {
      float scale =
          scaleFor(format, peakOf(peaks.subspan(first, reach)), staticScale);
      for (size_t i = first; i < first + reach; ++i)
        for (float value : {inner[i], outer[i]})
          doubts[i] = std::max(
              doubts[i],
              std::abs(codeFor(format, value, scale) * scale - usual[i]));
    }
  }
  return doubts;
}

} // namespace kernelgen
