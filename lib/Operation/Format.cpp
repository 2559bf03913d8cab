//===- Format.cpp - Quantised operands and their scales -------------------===//

#include "kernelgen/Operation/Format.h"

#include "kernelgen/Support/Error.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

using enum Coding;

constexpr OperandFormat fp8{E4M3, Scaling::Row}, int8{I8, Scaling::Row};
constexpr OperandFormat fp8Block{E4M3, Scaling::Block, 128};
constexpr OperandFormat mxfp8{E4M3, Scaling::Power, 32};
constexpr OperandFormat mxfp4{E2M1, Scaling::Power, 32};

constexpr std::array<FormatSpec, 13> formats{{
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
}};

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

std::vector<std::string> formatNames() {
  std::vector<std::string> names(allFormats().size());
  for (const FormatSpec &spec : allFormats())
    names[static_cast<size_t>(spec.format)] = spec.name;
  return names;
}

void checkDepth(std::string_view name, int64_t depth,
                const FormatSpec &format) {
  constexpr int64_t maxIntegerDepth = (int64_t{1} << 17) - rowGranule;
  if (int64_t reach = format.weights.reach; reach && depth % reach != 0)
    badInput(name, " is ", depth, ", which splits a scale block of ",
             format.name, "; it must be a multiple of ", reach);
  if (format.weights.coding == Coding::I8 && depth > maxIntegerDepth)
    badInput(name, " is ", depth, "; a sum of more than ", maxIntegerDepth,
             " int8 products could overflow int32");
}

} // namespace kernelgen
