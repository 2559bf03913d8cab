//===- Format.cpp - Quantised operands and their scales -------------------===//

#include "kernelgen/Operation/Format.h"

#include "kernelgen/Operation/Parameter.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum Coding;

constexpr OperandFormat fp8{E4M3, Scaling::Row}, int8{I8, Scaling::Row};
constexpr OperandFormat fp8Block{E4M3, Scaling::Block, 128};
constexpr OperandFormat mxfp8{E4M3, Scaling::Power, 32};
constexpr OperandFormat mxfp4{E2M1, Scaling::Power, 32};

constexpr auto formats = std::to_array<FormatSpec>({
    {Format::Plain, "plain", {}, {}},
    {Format::Fp8, "fp8", fp8, fp8},
    {Format::Int8, "int8", int8, int8},
    {Format::Fp8Block, "fp8_block", fp8Block, fp8Block},
    {Format::Mxfp8, "mxfp8", mxfp8, mxfp8},
    {Format::Mxfp4, "mxfp4", {}, mxfp4},
    {Format::Mxfp4A8, "mxfp4_a8", mxfp8, mxfp4},
    {Format::Mxfp4A4, "mxfp4_a4", mxfp4, mxfp4},
    {Format::Int4, "int4", {}, {I4, Scaling::Group, 32}},
    {Format::Int4G64, "int4_g64", {}, {I4, Scaling::Group, 64}},
    {Format::Int4G128, "int4_g128", {}, {I4, Scaling::Group, 128}},
    {Format::Fp8Fnuz, "fp8_fnuz", fp8, {E4M3Fnuz, Scaling::Row}},
    {Format::Fp8BlockFnuz,
     "fp8_block_fnuz",
     fp8Block,
     {E4M3Fnuz, Scaling::Block, 128}},
    {Format::Fp8Static, "fp8_static", {E4M3, Scaling::Static}, fp8},
    {Format::Fp8BlockUe8m0,
     "fp8_block_ue8m0",
     {E4M3, Scaling::Block, 128, false, /*roundsScales=*/true},
     fp8Block},
    {Format::Fp8A16, "fp8_a16", {}, fp8},
    {Format::Fp8BlockA16, "fp8_block_a16", {}, fp8Block},
    {Format::Int8A16, "int8_a16", {}, int8},
    {Format::Int8G128, "int8_g128", {}, {I8, Scaling::Group, 128}},
    {Format::Nvfp4, "nvfp4", {}, {E2M1, Scaling::Nested, 16}},
    {Format::Int4Zeros, "int4", {}, {I4, Scaling::Group, 32, true}},
    {Format::Int4G64Zeros, "int4_g64", {}, {I4, Scaling::Group, 64, true}},
    {Format::Int4G128Zeros, "int4_g128", {}, {I4, Scaling::Group, 128, true}},
});

} // namespace

DataType OperandFormat::codeType(DataType layer) const {
  if (!isQuantised())
    return layer;
  if (packingOf(coding) > 1)
    return DataType::U8;
  if (coding == E4M3Fnuz)
    return DataType::F8E4M3Fnuz;
  return coding == I8 ? DataType::I8 : DataType::F8E4M3;
}

DataType OperandFormat::scaleType(DataType layer) const {
  if (scaling == Scaling::Group)
    return layer;
  if (scaling == Scaling::Nested)
    return DataType::F8E4M3;
  return scaling == Scaling::Power ? DataType::U8 : DataType::F32;
}

int64_t OperandFormat::scaleCols(int64_t cols) const {
  return reach ? divideUp(cols, reach) : 1;
}

int64_t OperandFormat::scaleRows(int64_t rows) const {
  return scaling == Scaling::Block ? divideUp(rows, reach) : rows;
}

std::span<const FormatSpec> allFormats() { return formats; }

const FormatSpec &specOf(Format format) {
  return *std::ranges::find(formats, format, &FormatSpec::format);
}

std::optional<Format> parseFormat(std::string_view name) {
  const auto *found = std::ranges::find(formats, name, &FormatSpec::name);
  return found == formats.end() ? std::nullopt : std::optional(found->format);
}

double greatestCode(Coding coding) {
  if (coding == I8)
    return 127;
  return coding == E2M1 ? 6 : 448;
}

Format withZeroPoints(Format format) {
  for (const FormatSpec &spec : formats)
    if (spec.weights.hasZeroPoints && spec.name == nameOf(format))
      return spec.format;
  badInput("zero-points is true; it needs int4 weights, and they are ",
           nameOf(format));
}

void addFormat(Parameters &list, Format &format, const DataType &layer,
               bool isAddedLater) {
  std::vector<std::string> names;
  for (const FormatSpec &spec : formats)
    if (!spec.weights.hasZeroPoints)
      names.emplace_back(spec.name);
  Parameter &weights =
      list.word("weights", format, names,
                "The format of the weights; the layer's type means plain");
  weights.get = [&format] { return std::string(nameOf(format)); };
  weights.respell = [&layer](const std::string &word) {
    return parseDataType(word) == layer ? "plain" : word;
  };
  weights.isAddedLater = isAddedLater;

  list.flag(
          "zero_points",
          [&format] { return specOf(format).weights.hasZeroPoints; },
          [&format](bool has) {
            format =
                has ? withZeroPoints(format) : *parseFormat(nameOf(format));
          },
          "Each scale of int4 weights has a zero point")
      .addedLater();
}

void checkDepth(std::string_view name, int64_t depth,
                const FormatSpec &format) {
  constexpr int64_t maxIntegerDepth = (int64_t{1} << 17) - rowGranule;
  if (int64_t reach = format.weights.reach; reach && depth % reach != 0)
    badInput(name, " is ", depth, ", which splits a scale block of ",
             format.name, "; it must be a multiple of ", reach);
  if (format.activations.coding == Coding::I8 && depth > maxIntegerDepth)
    badInput(name, " is ", depth, "; a sum of more than ", maxIntegerDepth,
             " int8 products could overflow int32");
}

} // namespace kernelgen
