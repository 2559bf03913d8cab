//===- Compare.cpp - Judging an output ------------------------------------===//

#include "kernelgen/Reference/Compare.h"

#include "kernelgen/Runtime/Invocation.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"

#include <algorithm>
#include <cstring>
#include <limits>

namespace kernelgen {
namespace {

constexpr double unmeasurable = std::numeric_limits<double>::infinity();

/// One element may be off by this many tolerances. A row's norm alone would
/// hide one wrong column in a long row.
constexpr double elementSlack = 4;
/// A flipped code meets weights of up to six times their root mean square.
constexpr double doubtSlack = 8;

bool isPoison(std::span<const std::byte> element) {
  constexpr uint64_t repeated = poisonPattern * uint64_t{0x0001000100010001};
  return element.size() > 1 &&
         std::memcmp(element.data(), &repeated, element.size()) == 0;
}

/// Below this a type's precision is absolute, not relative.
double leastNormal(DataType type) {
  return type == DataType::F16 ? 0x1p-14 : std::numeric_limits<float>::min();
}

int64_t readInteger(DataType type, std::span<const std::byte> element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element.data(), element.size());
  size_t spare = type == DataType::U8 ? 0 : 64 - 8 * element.size();
  return static_cast<int64_t>(bits << spare) >> spare;
}

template <typename Number>
std::string describeMismatch(std::span<const std::byte> element, Number actual,
                             Number expected) {
  std::string found =
      isPoison(element) ? "was not written" : strCat("is ", actual);
  return strCat(' ', found, "; the reference has ", expected);
}

/// A row's relative error, and the first column that is wrong on its own.
struct RowError {
  double relative = 0;
  std::optional<size_t> column;
};

RowError measure(Row actual, Row expected, double tolerance, double leastNormal,
                 double leastScale, double doubt) {
  double energy = 0;
  double errorEnergy = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(expected[i])) {
      double difference = double{actual[i]} - expected[i];
      energy += double{expected[i]} * expected[i];
      errorEnergy += difference * difference;
    } else if (actual[i] != expected[i] &&
               !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return {unmeasurable, i};
    }
  }
  if (errorEnergy == 0)
    return {};

  double magnitude = std::sqrt(energy / actual.size());
  double scale = std::max({magnitude, leastNormal, leastScale});
  RowError error{std::max(std::sqrt(errorEnergy / actual.size()) - doubt, 0.0) /
                 scale};
  bool allZero =
      magnitude > tolerance * leastScale &&
      std::ranges::all_of(actual, [](float value) { return value == 0; });
  for (size_t i = 0; i < actual.size() && !error.column; ++i) {
    double allowed =
        allZero ? 0
                : elementSlack * tolerance * (std::abs(expected[i]) + scale) +
                      doubtSlack * doubt;
    if (std::abs(double{actual[i]} - expected[i]) > allowed)
      error.column = i;
  }
  return error;
}

} // namespace

double toleranceOf(DataType type) {
  // Two right answers can differ by one unit in the last place, in every
  // element of a short row. In f32 the order of a sum matters more than that.
  switch (type) {
  case DataType::BF16:
    return 1.5 * 0x1p-7;
  case DataType::F16:
    return 1.5 * 0x1p-10;
  case DataType::F32:
    return 1e-4;
  default:
    return 0;
  }
}

void Verdict::judgeRow(std::string_view tensor, int64_t row, DataType type,
                       std::span<const std::byte> actual, Row expected,
                       double tolerance, double leastScale, double doubt) {
  std::vector<float> values(expected.size());
  decodeFloats(type, actual, values);
  std::vector<float> rounded(expected.size());
  std::ranges::transform(expected, rounded.begin(),
                         [&](float value) { return roundTo(type, value); });
  auto element = [&](size_t column) {
    return actual.subspan(column * bytesOf(type), bytesOf(type));
  };

  RowError error =
      measure(values, rounded, tolerance, leastNormal(type), leastScale, doubt);
  // Poison is a NaN, and must not pass for one that the reference has.
  for (size_t i = 0; i < values.size() && !error.column; ++i)
    if (std::isnan(values[i]) && isPoison(element(i)))
      error = {unmeasurable, i};

  std::string fault;
  if (std::optional<size_t> i = error.column)
    fault = strCat(tensor, '[', row, ", ", *i, ']',
                   describeMismatch(element(*i), values[*i], rounded[*i]));
  else if (error.relative > tolerance)
    fault = strCat("row ", row, " of ", tensor, " has a relative error of ",
                   error.relative, "; at most ", tolerance, " is allowed");
  widestTolerance = std::max(widestTolerance, tolerance);
  count(error.relative, fault);
}

void Verdict::judgeIntegers(std::string_view tensor, DataType type,
                            std::span<const std::byte> actual,
                            std::span<const std::byte> expected) {
  if (actual.size() != expected.size())
    return count(unmeasurable,
                 strCat(tensor, " has ", actual.size(),
                        " bytes; the reference has ", expected.size()));
  auto differing = std::ranges::mismatch(actual, expected).in1;
  if (differing == actual.end())
    return count(0, "");
  size_t width = bytesOf(type);
  size_t index = (differing - actual.begin()) / width;
  std::span<const std::byte> element = actual.subspan(index * width, width);
  count(unmeasurable,
        strCat(tensor, '[', index, ']',
               describeMismatch(
                   element, readInteger(type, element),
                   readInteger(type, expected.subspan(index * width, width)))));
}

void Verdict::requireFinite(std::string_view tensor, int64_t row, DataType type,
                            std::span<const std::byte> actual) {
  std::vector<float> values(actual.size() / bytesOf(type));
  decodeFloats(type, actual, values);
  auto wrong = std::ranges::find_if_not(
      values, [](float value) { return std::isfinite(value); });
  if (wrong != values.end())
    count(unmeasurable, strCat(tensor, '[', row, ", ", wrong - values.begin(),
                               "] was not written, or is not finite"));
}

void Verdict::locate(const std::function<std::string()> &describe) {
  if (passed() || located)
    return;
  firstFailure += " (" + describe() + ")";
  located = true;
}

void Verdict::fail(const std::string &reason) {
  if (passed())
    firstFailure = reason;
}

void Verdict::count(double error, const std::string &fault) {
  ++rowsJudged;
  worstError = std::max(worstError, error);
  if (fault.empty())
    return;
  ++rowsWrong;
  fail(fault);
}

} // namespace kernelgen
