//===- VerifyFormatsTest.cpp - verify must catch wrong scales -------------===//
//
// A quantised expert runs on the fake device. With the errors of a right kernel
// it must pass, and with any one defect it must fail.
//
//===----------------------------------------------------------------------===//

#include "Operations/Gemm/Reference.h"
#include "Operations/Moe/Reference.h"

#include "Helpers/FakeDevice.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Floats.h"

#include <numeric>

using namespace kernelgen;

namespace {

enum class Defect {
  None,
  NextScale,
  NextRowsScales,
  SwapsNeighbours,
  NextTokensScales,
  NoRequantising,
  WrongExtra
};

constexpr int64_t hidden = 256, inter = 256, tokens = 48;

/// The tensor that a format brings beside those weights and their scales.
std::optional<TensorSpec> extraOf(const FormatSpec &format, std::string name) {
  int64_t matrices = name == "w1" ? 2 : 1;
  auto tensor = [&](const char *ending, DataType type, int64_t count) {
    return makeTensor(name + ending, TensorRole::Input, type, {strCat(count)});
  };
  if (format.weights.hasZeroPoints)
    return tensor("_zero", DataType::U8,
                  matrices * inter * format.weights.scaleCols(hidden));
  if (format.weights.scaling == Scaling::Nested)
    return tensor("_global_scale", DataType::F32, matrices);
  if (format.activations.scaling == Scaling::Static)
    return tensor("_input_scale", DataType::F32, 1);
  return std::nullopt;
}

Manifest manifestOf(const MoeProblem &moe) {
  using enum TensorRole;
  const OperandFormat &side = specOf(moe.format).weights;
  Manifest manifest{"test", Problem(moe).toJson()};
  manifest.tensors = {
      makeTensor("x", Input, moe.type, {"tokens", strCat(hidden)})};
  for (auto [name, rows, cols] :
       {std::tuple("w1", 2 * inter, hidden), {"w2", hidden, inter}}) {
    manifest.tensors.push_back(
        makeTensor(name, Input, side.codeType(moe.type),
                   {strCat(rows * side.codeCols(cols))}));
    manifest.tensors.push_back(
        makeTensor(strCat(name, "_scale"), Input, side.scaleType(moe.type),
                   {strCat(side.scaleRows(rows) * side.scaleCols(cols))}));
  }
  manifest.tensors.push_back(
      makeTensor("topk_weights", Input, DataType::F32, {"tokens"}));
  manifest.tensors.push_back(
      makeTensor("out", Output, moe.type, {"tokens", strCat(hidden)}));
  manifest.tensors.push_back(
      makeTensor("topk_ids", Input, DataType::I32, {"tokens"}));
  for (const char *name : {"w1", "w2"})
    if (std::optional<TensorSpec> extra = extraOf(specOf(moe.format), name))
      manifest.tensors.push_back(*extra);
  Launch launch{"moe", {1, 1, 1}};
  for (const TensorSpec &tensor : manifest.tensors)
    launch.arguments.push_back({Argument::Kind::Tensor, tensor.name});
  manifest.targets = {
      makeTarget({{"tokens", tokens}}, {{"all", 1, "", 0, {}, {launch}}})};
  return manifest;
}

/// One expert, whose first sums are a little off, as another order leaves them.
struct Layer {
  using Rows = std::vector<std::vector<float>>;

  float read(size_t argument, DataType type, int64_t index) const {
    std::span bytes(argumentAt<std::byte *>(arguments, 8 * argument) +
                        index * bytesOf(type),
                    bytesOf(type));
    if (!isFloat(type))
      return static_cast<float>(bytes[0]);
    float value = 0;
    decodeFloats(type, bytes, {&value, 1});
    return value;
  }

  /// Of the weights that are that argument; or with the defect, w1's first.
  float extra(size_t argument, DataType type, int64_t index) const {
    return defect == Defect::WrongExtra ? read(8, type, 0)
                                        : read(8 + argument / 2, type, index);
  }

  std::vector<float> weights(size_t argument, int64_t row, int64_t rows,
                             int64_t cols) const {
    const OperandFormat &side = format.weights;
    int64_t runs = side.scaleCols(cols), packing = packingOf(side.coding);
    int64_t scaleRow =
        (side.scaleRows(row + 1) - 1 + (defect == Defect::NextRowsScales)) %
        side.scaleRows(rows);
    std::vector<float> values;
    for (int64_t col = 0; col < cols; ++col) {
      int64_t index = row * cols + (col ^ (defect == Defect::SwapsNeighbours));
      auto bits =
          static_cast<int>(read(argument, DataType::U8, index / packing));
      float code = decodeCode(side.coding,
                              packing == 1 ? bits : bits >> index % 2 * 4 & 15);
      float scale =
          read(argument + 1, side.scaleType(moe.type),
               scaleRow * runs +
                   (col * runs / cols + (defect == Defect::NextScale)) % runs);
      if (side.hasZeroPoints)
        code +=
            8 - extra(argument, DataType::U8, row * runs + col / side.reach);
      if (side.scaling == Scaling::Power)
        scale = decodePower(scale);
      if (side.scaling == Scaling::Nested)
        scale = decodeCode(Coding::E4M3, scale) *
                extra(argument, DataType::F32, row / inter);
      values.push_back(side.scaling == Scaling::Group
                           ? roundTo(moe.type, code * scale)
                           : code * scale);
    }
    return values;
  }

  Rows multiply(Rows a, size_t argument, int64_t n, bool quantises) const {
    bool isStatic = format.activations.scaling == Scaling::Static;
    std::vector<float> scales;
    for (std::vector<float> &row : a) {
      if (!quantises || !format.activations.isQuantised())
        break;
      QuantisedRow quantised =
          quantise(format.activations, row,
                   isStatic ? extra(argument, DataType::F32, 0) : 0);
      if (defect == Defect::NextTokensScales && !scales.empty())
        std::swap(scales, quantised.scales);
      else
        scales = quantised.scales;
      row = quantised.values();
    }
    Rows product(a.size());
    for (int64_t col = 0; col < n; ++col) {
      std::vector<float> b = weights(argument, col, n, std::ssize(a[0]));
      for (size_t row = 0; row < a.size(); ++row)
        product[row].push_back(
            std::inner_product(b.begin(), b.end(), a[row].begin(), 0.0F));
    }
    return product;
  }

  void run() const {
    Random noise(0);
    Rows rows(tokens);
    for (int64_t index = 0; index < tokens * hidden; ++index)
      rows[index / hidden].push_back(read(0, moe.type, index));
    rows = multiply(rows, 1, 2 * inter, true);
    for (std::vector<float> &row : rows) {
      double error = usualSumError / 2 * std::sqrt(meanSquare(row));
      for (float &sum : row)
        sum += error * noise.between(-1, 1);
      for (int64_t i = 0; i < inter; ++i)
        row[i] = roundTo(moe.type,
                         row[i] / (1 + std::exp(-row[i])) * row[inter + i]);
      row.resize(inter);
    }
    rows = multiply(rows, 3, hidden, defect != Defect::NoRequantising);
    for (int64_t token = 0; token < tokens; ++token) {
      for (float &value : rows[token])
        value *= read(5, DataType::F32, token);
      encodeFloats(moe.type, rows[token],
                   {argumentAt<std::byte *>(arguments, 48) + token * hidden * 2,
                    hidden * 2});
    }
  }

  const MoeProblem &moe;
  Defect defect;
  std::span<const std::byte> arguments;
  const FormatSpec &format = specOf(moe.format);
};

std::string failureOf(Format format, DataType type, Defect defect,
                      uint64_t seed = 0) {
  MoeProblem moe{.type = type,
                 .hidden = hidden,
                 .inter = inter,
                 .experts = 1,
                 .topK = 1,
                 .format = format};
  FakeProgram fake(manifestOf(moe));
  fake.device.onLaunch = [&](auto &, auto &,
                             std::span<const std::byte> arguments) {
    Layer{moe, defect, arguments}.run();
  };
  Random random(seed);
  return checkMoe(fake.program, moe, std::vector(tokens, 0), random).failure();
}

TEST(VerifyFormats, CodesOnABoundaryMayFallEitherWay) {
  for (const FormatSpec &spec : allFormats().subspan(1))
    for (uint64_t seed = 0; seed < (spec.activations.isQuantised() ? 4 : 1);
         ++seed)
      EXPECT_EQ(failureOf(spec.format,
                          seed % 2 ? DataType::F16 : DataType::BF16,
                          Defect::None, seed),
                "")
          << spec.name;
}

TEST(VerifyFormats, EachDefectFails) {
  for (const FormatSpec &spec : allFormats().subspan(1)) {
    std::vector defects{Defect::NextRowsScales, Defect::SwapsNeighbours};
    if (spec.weights.reach)
      defects.push_back(Defect::NextScale);
    if (spec.activations.isQuantised())
      defects.push_back(Defect::NoRequantising);
    if (extraOf(spec, "w1"))
      defects.push_back(Defect::WrongExtra);
    else if (spec.activations.isQuantised())
      defects.push_back(Defect::NextTokensScales);
    // The steps of int8 are as fine as bf16's tolerance, but not as fp16's.
    DataType type =
        spec.format == Format::Int8 ? DataType::F16 : DataType::BF16;
    for (Defect defect : defects)
      EXPECT_NE(failureOf(spec.format, type, defect), "")
          << spec.name << ", defect " << static_cast<int>(defect);
  }
}

} // namespace
