//===- Matrix.cpp - MFMA and WMMA instructions ----------------------------===//
//
// The mnemonics follow one pattern: v_{mfma,wmma}[_scale]_OUT_MxNxK_IN.
// MatrixProduct.h says how lanes hold the operands.
//
//===----------------------------------------------------------------------===//

#include "Decoders.h"
#include "MatrixProduct.h"
#include "SmallFloat.h"

#include <charconv>
#include <cmath>

namespace kernelgen::emu {
namespace {

struct Mnemonic {
  /// 0 if there are no scales.
  unsigned blockSize = 0;
  std::string_view output, inputs;
  unsigned m = 0, n = 0, k = 0;
};

unsigned takeNumber(std::string_view &text, std::string_view separator) {
  unsigned value = 0;
  text = {std::from_chars(text.begin(), text.end(), value).ptr, text.end()};
  consumePrefix(text, separator);
  return value;
}

std::optional<Mnemonic> parseMnemonic(std::string_view name) {
  if (!consumePrefix(name, "v_mfma_") && !consumePrefix(name, "v_wmma_"))
    return std::nullopt;
  Mnemonic result;
  if (consumePrefix(name, "scale_"))
    result.blockSize = 32;
  else if (consumePrefix(name, "scale16_"))
    result.blockSize = 16;
  result.output = name.substr(0, name.find('_'));
  name.remove_prefix(result.output.size());
  consumePrefix(name, "_");
  result.m = takeNumber(name, "x");
  result.n = takeNumber(name, "x");
  result.k = takeNumber(name, "_");
  consumeSuffix(name, "_1k");
  result.inputs = name;
  return result;
}

/// The type of A (`which` is 0) or of B.
std::string_view takeInputType(Statement &statement, std::string_view inputs,
                               unsigned which) {
  constexpr std::string_view names[] = {"fp8", "bf8", "fp6", "bf6", "fp4"};
  if (inputs == "f4")
    return "fp4";
  if (inputs.size() == std::size("fp8_bf8") - 1)
    return inputs.substr(size_t{4} * which, 3);
  if (inputs != "f8f6f4")
    return inputs;
  if (auto format = statement.value(which ? "matrix_b_fmt" : "matrix_a_fmt"))
    for (std::string_view name : names)
      if (std::ranges::equal(format->substr(format->size() - 3), name, {},
                             [](char c) { return std::tolower(c); }))
        return name;
  u64 number = statement.number(which ? "blgp" : "cbsz");
  return number < std::size(names) ? names[number] : "";
}

template <unsigned Bits, bool IsSigned>
constexpr std::array<float, 256> integerValues = [] {
  std::array<float, 256> values{};
  for (unsigned code = 0; code < values.size(); ++code)
    values[code] = static_cast<float>(IsSigned ? signExtend(code, Bits) : code);
  return values;
}();

/// Integers are multiplied as floats: no instruction's sum passes 2^24.
MatrixInput describeInput(std::string_view type, bool isSigned,
                          const Architecture &arch) {
  using Kind = MatrixInput::Kind;
  if (const SmallFloat *small = SmallFloat::named(type, arch))
    return {Kind::Table, small->bits(), small->values().data()};
  if (type == "i8" || (type == "iu8" && isSigned))
    return {Kind::Table, 8, integerValues<8, true>.data()};
  if (type == "iu8")
    return {Kind::Table, 8, integerValues<8, false>.data()};
  if (type == "iu4")
    return {
        Kind::Table, 4,
        (isSigned ? integerValues<4, true> : integerValues<4, false>).data()};
  if (isOneOf(type, "f16 bf16"))
    return {type == "f16" ? Kind::F16 : Kind::BF16, 16};
  if (type != "f32")
    unsupported("this matrix instruction");
  return {};
}

Place placeOf(unsigned position, unsigned run, unsigned m, unsigned lanes) {
  unsigned groups = lanes / m;
  return {static_cast<u16>(position / run % groups * m),
          static_cast<u16>(position / (run * groups) * run + position % run)};
}

/// How many consecutive k a lane holds.
unsigned inputRun(const Mnemonic &name, unsigned bits,
                  const Architecture &arch) {
  if (name.inputs == "f8f6f4" || name.inputs == "f4")
    return bits == 8 ? 16 : 32;
  if (arch.matrixLayout == MatrixLayout::Gfx11)
    return name.k;
  unsigned share = name.k * name.n / arch.waveSize;
  if (arch.matrixLayout == MatrixLayout::Mfma || bits == 4)
    return share;
  return bits == 16 ? share / 2 : std::min(share, 8U);
}

MatrixProduct planProduct(Statement &statement, const Mnemonic &name,
                          std::span<const unsigned> isSigned) {
  const Architecture &arch = statement.arch();
  MatrixProduct product{name.n, name.k, arch.waveSize};
  for (unsigned which = 0; MatrixInput *input : {&product.a, &product.b}) {
    *input = describeInput(takeInputType(statement, name.inputs, which),
                           isSigned[which], arch);
    unsigned run = inputRun(name, input->bits, arch);
    for (unsigned k = 0; k < name.k; ++k)
      input->places[k] = placeOf(k, run, name.n, arch.waveSize);
    ++which;
  }
  if (arch.flushesMatrixSubnormals && product.a.bits == 16)
    product.flushes = {.factors = true, .addend = true, .result = true};
  unsigned run = arch.matrixLayout == MatrixLayout::Mfma    ? 4
                 : arch.matrixLayout == MatrixLayout::Gfx11 ? 1
                                                            : 8;
  for (unsigned row = 0; row < name.n; ++row) {
    auto [firstLane, element] = placeOf(row, run, name.n, arch.waveSize);
    product.rowOffsets[row] = element * arch.waveSize + firstLane;
  }
  return product;
}

/// The scales of A or of B.
struct ScaleOperand {
  Operand operand;
  /// Null for E8M0.
  const SmallFloat *format = nullptr;
  /// MFMA takes one byte from every lane. WMMA takes a row of 16 lanes.
  bool isMfma = false;
  unsigned choice = 0;

  float at(Wave &wave, unsigned m, unsigned tile, unsigned block,
           unsigned index) const {
    u32 byte = bitField(wave.read(operand), isMfma ? 23 : 0, 8);
    if (operand.isVgpr())
      byte =
          isMfma
              ? packedElement(wave.vgpr(operand) + block * m + index,
                              wave.lanes, choice, 8)
              : packedElement(wave.vgpr(operand) + (choice | tile) * m + index,
                              wave.lanes, block, 8);
    return format ? format->values()[byte & 0x7F] : e8m0(byte);
  }
};

std::array<ScaleOperand, 2> takeScales(Statement &statement) {
  bool isMfma = statement.arch().matrixLayout == MatrixLayout::Mfma;
  std::vector low = statement.list("op_sel"),
              high = statement.list("op_sel_hi");
  low.resize(2, 0);
  high.resize(2, 1);
  std::array<ScaleOperand, 2> scales;
  for (unsigned which = 0; which < 2; ++which) {
    ScaleOperand &scale = scales[which];
    scale = {statement.operand(Type::B32, Slot::None), nullptr, isMfma};
    if (isMfma) {
      if (scale.operand.isSgpr())
        unsupported("a scale in an SGPR");
      scale.choice = 2 * high[which] + low[which];
      continue;
    }
    std::string modifier = which ? "matrix_b_scale" : "matrix_a_scale";
    scale.choice = statement.value(modifier) == "MATRIX_SCALE_ROW1";
    if (auto format = statement.value(modifier + "_fmt")) {
      if (!format->ends_with("E4M3"))
        unsupported("scales in ", *format);
      scale.format = SmallFloat::named("fp8", statement.arch());
    }
    // An inline zero stands for one.
    if (!scale.operand.dwords && !scale.operand.constant)
      scale = {Operand::immediate(127)};
  }
  return scales;
}

using Tile = std::array<u32, size_t{maxM} * maxM>;

struct MatrixInstruction {
  MatrixProduct product;
  Multiply multiply = matrixMultiplier();
  /// A 32x16 result is two square ones, which share B.
  unsigned tiles = 1;
  Operand d, a, b, c;
  /// B32 stands for i32.
  Type addendType = Type::F32, resultType = Type::F32;
  /// gfx11 keeps a 16-bit result in this half of each register; others pack.
  std::optional<unsigned> half;
  bool repeatsInputs = false;
  bool saturates = false;
  unsigned blockSize = 0;
  std::array<ScaleOperand, 2> scales;

  size_t tileSize() const { return size_t{product.m} * product.m; }

  /// The dword, and the bit in it, of 16-bit element `index`.
  std::pair<size_t, unsigned> narrowPlace(size_t index) const {
    size_t lanes = product.lanes, element = index / lanes;
    if (half)
      return {index, 16 * *half};
    return {element / 2 * lanes + index % lanes, element % 2 * 16};
  }

  void checkRepetition(Wave &wave, const Operand &input) const {
    for (unsigned dword = 0; dword < input.dwords; ++dword)
      if (const u32 *lanes = wave.vgpr(input, dword);
          std::memcmp(lanes, lanes + 16, 16 * sizeof(u32)) != 0)
        failCheck("lanes 16 to 31 of v", input.index + dword,
                  " do not repeat lanes 0 to 15, as this instruction needs");
  }

  /// Gives f32 values, or i32.
  void readAddend(Wave &wave, unsigned tile, Tile &to) const {
    if (!c.isVgpr())
      std::fill_n(to.begin(), tileSize(), static_cast<u32>(wave.read(c)));
    else if (addendType == Type::F32 || addendType == Type::B32)
      std::copy_n(wave.vgpr(c) + tile * tileSize(), tileSize(), to.begin());
    else
      for (size_t i = 0; i < tileSize(); ++i) {
        auto [dword, bit] = narrowPlace(i);
        u32 code = wave.vgpr(c)[dword] >> bit;
        to[i] = canonicalBits(addendType == Type::F16 ? widenF16(code)
                                                      : widenBf16(code));
      }
    if (c.absolute || c.negate)
      for (size_t i = 0; i < tileSize(); ++i)
        to[i] = (to[i] & ~(u32{c.absolute} << 31)) ^ u32 { c.negate } << 31;
  }

  void writeResult(Wave &wave, unsigned tile, const Tile &from) const {
    u32 *to = wave.vgpr(d) + tile * tileSize();
    if (resultType == Type::F32 || resultType == Type::B32) {
      std::copy_n(from.begin(), tileSize(), to);
      return;
    }
    for (size_t i = 0; i < tileSize(); ++i) {
      auto [dword, bit] = narrowPlace(i);
      float value = asFloat(from[i]);
      u32 code =
          resultType == Type::BF16
              ? narrowToBf16(value)
              : narrowToF16(wave.limitsOverflow() ? limitToF16(value) : value);
      to[dword] = (to[dword] & ~(0xFFFFU << bit)) | code << bit;
    }
  }

  void computeTile(Wave &wave, unsigned tile, Tile &sums) const {
    readAddend(wave, tile, sums);
    const u32 *left = wave.vgpr(a, tile * a.dwords / tiles);
    if (resultType == Type::B32) {
      Tile products;
      std::fill_n(products.begin(), tileSize(), 0);
      multiply(product, left, wave.vgpr(b), nullptr, products.data(),
               products.data());
      for (size_t i = 0; i < tileSize(); ++i) {
        i64 sum = i64{i32(sums[i])} + static_cast<i32>(asFloat(products[i]));
        sums[i] = saturates ? std::clamp<i64>(sum, INT32_MIN, INT32_MAX) : sum;
      }
      return;
    }
    BlockScales values;
    values.blockSize = blockSize;
    for (unsigned block = 0; blockSize && block * blockSize < product.k;
         ++block)
      for (unsigned i = 0; i < product.m; ++i) {
        values.a[block][i] = scales[0].at(wave, product.m, tile, block, i);
        values.b[block][i] = scales[1].at(wave, product.m, 0, block, i);
      }
    multiply(product, left, wave.vgpr(b), blockSize ? &values : nullptr,
             sums.data(), sums.data());
  }

  void operator()(Wave &wave) const {
    // The manuals forbid a partial EXEC for WMMA, and MFMA would overwrite the
    // inactive lanes.
    if (!wave.exec())
      return;
    wave.requireEveryLane("a matrix instruction");
    if (repeatsInputs) {
      checkRepetition(wave, a);
      checkRepetition(wave, b);
    }
    wave.counts->matrixFlops += 2 * tileSize() * tiles * product.k;
    if (resultType == Type::F32 && tiles == 1 && !blockSize && c.isVgpr() &&
        !c.negate && !c.absolute && wave.vgpr(c) == wave.vgpr(d))
      return multiply(product, wave.vgpr(a), wave.vgpr(b), nullptr,
                      wave.vgpr(c), wave.vgpr(d));
    std::array<Tile, 2> results;
    for (unsigned tile = 0; tile < tiles; ++tile)
      computeTile(wave, tile, results[tile]);
    for (unsigned tile = 0; tile < tiles; ++tile)
      writeResult(wave, tile, results[tile]);
  }
};

/// An MFMA of f32 flushes A and B as MODE says, and on gfx90a C and D too.
Action followingMode(const MatrixInstruction &matrix, bool flushesSums) {
  return [matrix, flushesSums](Wave &wave) {
    MatrixInstruction current = matrix;
    current.product.flushes = {.factors = wave.flushesF32Inputs(),
                               .addend = flushesSums && wave.flushesF32Inputs(),
                               .result =
                                   flushesSums && wave.flushesF32Results()};
    current(wave);
  };
}

void takeOutputTypes(std::string_view name, MatrixInstruction &matrix) {
  if (name == "i32")
    matrix.addendType = matrix.resultType = Type::B32;
  else if (name == "f16")
    matrix.addendType = matrix.resultType = Type::F16;
  else if (name == "bf16")
    matrix.addendType = matrix.resultType = Type::BF16;
  else if (name == "bf16f32")
    matrix.resultType = Type::BF16;
  else if (name != "f32")
    unsupported("this matrix instruction");
}

} // namespace

Action decodeMatrix(Statement &statement) {
  std::optional<Mnemonic> name = parseMnemonic(statement.name());
  if (!name)
    return {};
  MatrixInstruction matrix;
  matrix.d = statement.vectorDestination();
  matrix.a = statement.vector(Slot::Src0);
  matrix.b = statement.vector(Slot::Src1);
  matrix.blockSize = name->blockSize;
  // gfx90a's mnemonics do not say that an instruction has several blocks.
  unsigned lanes = statement.arch().waveSize;
  if (name->n < 16 || matrix.d.dwords * lanes > name->m * name->n)
    unsupported("matrix instructions with several blocks");
  matrix.tiles = name->m / name->n;
  takeOutputTypes(name->output, matrix);
  bool isInteger = matrix.resultType == Type::B32;
  matrix.c = statement.operand(Type::F32, Slot::Src2);
  if (matrix.blockSize)
    matrix.scales = takeScales(statement);

  // For integers, neg_lo says which inputs are signed.
  std::vector low = statement.list("neg_lo"), high = statement.list("neg_hi");
  low.resize(3);
  high.resize(3);
  if (high[0] || high[1] || (!isInteger && (low[0] || low[1])))
    unsupported("negated inputs of a matrix instruction");
  matrix.c.negate = low[2];
  matrix.c.absolute = high[2];
  matrix.saturates = isInteger && statement.flag("clamp");
  matrix.product = planProduct(statement, *name, low);

  if (statement.arch().matrixLayout == MatrixLayout::Gfx11) {
    matrix.repeatsInputs = true;
    std::vector halves = statement.list("op_sel");
    matrix.half = halves.size() > 2 && halves[2];
  }
  // Hints to the operand cache.
  statement.flag("matrix_a_reuse");
  statement.flag("matrix_b_reuse");
  if (name->inputs == "f32" &&
      statement.arch().matrixLayout == MatrixLayout::Mfma)
    return followingMode(matrix, statement.arch().flushesMatrixSubnormals);
  return matrix;
}

} // namespace kernelgen::emu
