//===- MatrixTest.cpp - Lane maps, against AMD's tables -------------------===//
//
// The tables are the output of AMD's Matrix Instruction Calculator. It does not
// know gfx950 or gfx1250, which the tests with Triton's kernels cover instead.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"
#include "kernelgen/Support/Floats.h"

#include <filesystem>
#include <fstream>
#include <gtest/gtest.h>
#include <map>
#include <random>
#include <regex>

namespace kernelgen::test {
namespace {

struct Position {
  size_t row, column;
};
/// For each lane, the position of each of its elements.
using LaneMap = std::vector<std::vector<Position>>;

LaneMap readLaneMap(const std::filesystem::path &path) {
  static const std::regex cell(R"([ABD]\[(\d+)\]\[(\d+)\])");
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  LaneMap map;
  while (std::getline(file, line)) {
    map.emplace_back();
    for (std::sregex_iterator at(line.begin(), line.end(), cell), end;
         at != end; ++at)
      map.back().push_back({std::stoul((*at)[1]), std::stoul((*at)[2])});
  }
  return map;
}

/// Small integers, so that every sum is exact.
struct Matrix {
  explicit Matrix(unsigned seed) {
    std::mt19937 random(seed);
    for (auto &row : values)
      for (float &value : row)
        value = static_cast<float>(random() % 15) - 7;
  }
  float at(Position position) const {
    return values[position.row][position.column];
  }
  std::array<std::array<float, 32>, 32> values;
};

uint32_t floatBits(float value) { return std::bit_cast<uint32_t>(value); }

struct Encoding {
  unsigned bits;
  uint32_t (*encode)(float);
};

/// Small integers only: an f16 of those has no bits that E4M3 lacks.
template <int Bias>
uint32_t toE4m3(float value) {
  uint32_t half = floatToFp16(std::abs(value));
  return value == 0 ? 0 : (value < 0) << 7 | ((half >> 7) - ((15 - Bias) << 3));
}

Encoding encodingOf(const std::string &type, std::string_view arch) {
  auto integer = [](float value) -> uint32_t { return int32_t(value); };
  if (type == "f32")
    return {32, floatBits};
  if (type == "f16")
    return {16, [](float value) -> uint32_t { return floatToFp16(value); }};
  if (type == "bf16")
    return {16, [](float value) -> uint32_t { return floatToBf16(value); }};
  if (type == "fp8_fp8")
    return {8, arch == "gfx942" ? toE4m3<8> : toE4m3<7>};
  return {type == "i32" ? 32U : type == "iu4" ? 4U : 8U, integer};
}

/// Appends the operand's registers, one after another, and returns how many.
size_t appendRegisters(Words &data, const LaneMap &map, const Matrix &matrix,
                       Encoding encoding) {
  size_t perRegister = 32 / encoding.bits;
  for (size_t first = 0; first < map[0].size(); first += perRegister)
    for (const std::vector<Position> &lane : map) {
      uint32_t word = 0;
      for (size_t i = 0; i < perRegister; ++i)
        word |= (encoding.encode(matrix.at(lane[first + i])) &
                 ~0U >> (32 - encoding.bits))
                << encoding.bits * i;
      data.push_back(word);
    }
  return map[0].size() / perRegister;
}

struct Case {
  std::string arch;
  /// Names the tables, as "FAMILY.v_OP_OUT_SHAPE_IN".
  std::string table;
  /// Where they differ from the table's.
  std::string instruction, inputType;
  /// The register file: 'v' or 'a'.
  char file = 'v';
};

/// Loads A, B and C into consecutive registers, and stores D over C.
std::string codeFor(const Case &test, size_t inputs, size_t outputs) {
  auto range = [&](size_t first, size_t count) {
    return strCat(test.file, '[', 8 + first, ':', 7 + first + count, ']');
  };
  size_t stride = size_t{4} * waveSizeOf(test.arch);
  std::string loads, stores;
  for (size_t i = 0; i < 2 * inputs + outputs; ++i) {
    std::string address = strCat("v_or_b32 v2, ", i * stride, ", v1\n");
    loads += strCat(address, "global_load_dword ", test.file, 8 + i,
                    ", v2, s[4:5]\n");
    if (i >= 2 * inputs)
      stores += strCat(address, "global_store_dword v2, ", test.file, 8 + i,
                       ", s[4:5]\n");
  }
  std::string sums = range(2 * inputs, outputs);
  return strCat(loads, waitForAll(test.arch), test.instruction, ' ', sums, ", ",
                range(0, inputs), ", ", range(inputs, inputs), ", ", sums,
                test.inputType.starts_with("iu") ? " neg_lo:[1,1,0]\n" : "\n",
                stores);
}

struct LaneMaps {
  LaneMap a, b, d;
};

void checkProduct(const Case &test, const LaneMaps &maps, size_t m,
                  size_t depth, const std::string &outputType) {
  Matrix a(1), b(2), c(3), d = c;
  for (size_t row = 0; row < m; ++row)
    for (size_t column = 0; column < m; ++column)
      for (size_t k = 0; k < depth; ++k)
        d.values[row][column] += a.at({row, k}) * b.at({k, column});

  Encoding in = encodingOf(test.inputType, test.arch);
  Encoding out = encodingOf(outputType, test.arch);
  if (test.table.starts_with("gfx11"))
    out.bits = 32;
  Words data;
  size_t inputs = appendRegisters(data, maps.a, a, in);
  appendRegisters(data, maps.b, b, in);
  Words expected = data;
  size_t outputs = appendRegisters(data, maps.d, c, out);
  appendRegisters(expected, maps.d, d, out);
  EXPECT_EQ((Snippet{test.arch, codeFor(test, inputs, outputs), data}.run()),
            expected)
      << test.instruction << " on " << test.arch;
}

void checkProduct(Case test, const std::filesystem::path &tables) {
  std::smatch parts;
  ASSERT_TRUE(std::regex_match(
      test.table, parts,
      std::regex(R"(\w+\.(v_\w{4}_(\w{3})_(\d+)x\d+x(\d+)_(\w+)))")));
  if (test.instruction.empty())
    test.instruction = parts[1];
  if (test.inputType.empty())
    test.inputType = parts[5];
  auto mapOf = [&](char operand) {
    return readLaneMap(tables / strCat(test.table, '.', operand, ".csv"));
  };
  LaneMaps maps{mapOf('A'), mapOf('B'), mapOf('D')};
  ASSERT_EQ(maps.d.size(), waveSizeOf(test.arch)) << "no table in " << tables;
  checkProduct(test, maps, std::stoul(parts[3]), std::stoul(parts[4]),
               parts[2]);
}

TEST(Matrix, LaneMapsMatchAmdsCalculator) {
  const char *folder = std::getenv("KERNELGEN_TEST_DATA");
  if (!folder)
    GTEST_SKIP() << "KERNELGEN_TEST_DATA does not name a folder with layouts/";
  std::filesystem::path tables = std::filesystem::path(folder) / "layouts";
  const std::string wide = "gfx942.v_mfma_f32_32x32x8_bf16";
  std::vector<Case> cases = {{.arch = "gfx950", .table = wide, .file = 'a'},
                             {"gfx942", wide, "v_mfma_f32_32x32x8_f16", "f16"},
                             {"gfx90a", wide, "v_mfma_f32_32x32x8f16", "f16"},
                             {"gfx90a", wide, "v_mfma_f32_32x32x8bf16_1k"},
                             {"gfx950", "gfx942.v_mfma_f32_16x16x32_fp8_fp8"}};
  const std::map<std::string, std::string> chips = {
      {"gfx942", "gfx942"}, {"gfx11", "gfx1100"}, {"gfx12", "gfx1201"}};
  for (const auto &entry : std::filesystem::directory_iterator(tables))
    if (std::filesystem::path stem = entry.path().stem();
        stem.extension() == ".D")
      cases.push_back({chips.at(stem.stem().stem()), stem.stem()});
  EXPECT_GE(cases.size(), 20);
  for (const Case &test : cases)
    checkProduct(test, tables);
}

/// The manual's layout: a lane has one k of A and B, and runs of 4 rows of D.
TEST(Matrix, F32OnGfx90a) {
  for (size_t m : {16, 32}) {
    size_t depth = 64 / m;
    LaneMap mapA(64), mapB(64), mapD(64);
    for (size_t lane = 0; lane < 64; ++lane) {
      mapA[lane] = {{lane % m, lane / m}};
      mapB[lane] = {{lane / m, lane % m}};
      for (size_t i = 0; i < m / depth; ++i)
        mapD[lane].push_back(
            {i / 4 * 4 * depth + lane / m * 4 + i % 4, lane % m});
    }
    checkProduct(
        {.arch = "gfx90a",
         .instruction = strCat("v_mfma_f32_", m, 'x', m, 'x', depth, "f32"),
         .inputType = "f32"},
        {mapA, mapB, mapD}, m, depth, "f32");
  }
}

/// A and B are v[8:...], with every dword set to `inputs`.
uint32_t firstResult(const char *arch, uint32_t inputs, const char *code) {
  std::string fill;
  for (unsigned vgpr = 8; vgpr < 24; ++vgpr)
    fill += strCat("v_mov_b32 v", vgpr, ", ", inputs, '\n');
  return Snippet{arch, strCat(fill, code, "\nv_mov_b32 v2, v32")}
      .resultLanes()[0];
}

// clang-format off
TEST(Matrix, OnlyGfx90aFlushesSubnormals) {
  // Sixteen products of 2^-24 with itself.
  EXPECT_EQ(firstResult("gfx942", 0x00010001, "v_mfma_f32_16x16x16_f16 v[32:35], v[8:9], v[8:9], 0"), floatBits(0x1p-44F));
  EXPECT_EQ(firstResult("gfx90a", 0x00010001, "v_mfma_f32_16x16x16f16 v[32:35], v[8:9], v[8:9], 0"), 0);
}

TEST(Matrix, Gfx90aFlushesBf16AndAddendsToo) {
  // Sixteen products of 2^-127 with 2^127.
  const std::string large = "v_mov_b32 v10, 0x7f007f00\nv_mov_b32 v11, v10\n";
  EXPECT_EQ(firstResult("gfx942", 0x00400040, (large + "v_mfma_f32_16x16x16_bf16 v[32:35], v[8:9], v[10:11], 0").c_str()), floatBits(16));
  EXPECT_EQ(firstResult("gfx90a", 0x00400040, (large + "v_mfma_f32_16x16x16bf16_1k v[32:35], v[8:9], v[10:11], 0").c_str()), 0);
  // Sixteen products of 2^-63 with itself, and a C of 2^-143.
  EXPECT_EQ(firstResult("gfx942", 0x20002000, "v_mfma_f32_16x16x16_bf16 v[32:35], v[8:9], v[8:9], 64"), floatBits(0x1p-122F) + 4);
  EXPECT_EQ(firstResult("gfx90a", 0x20002000, "v_mfma_f32_16x16x16bf16_1k v[32:35], v[8:9], v[8:9], 64"), floatBits(0x1p-122F));
}

TEST(Matrix, ModeDecidesSubnormalsOfF32) {
  auto product = [](const char *arch, unsigned mode, float a, float b) {
    std::string code = strCat("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), ", mode, "\nv_mov_b32 v9, ", floatBits(b),
                              "\nv_mfma_f32_16x16x4f32 v[32:35], v8, v9, 0");
    return firstResult(arch, floatBits(a), code.c_str());
  };
  for (const char *arch : {"gfx90a", "gfx942"}) {
    EXPECT_EQ(product(arch, 3, 0x1p-130F, 0x1p100F), floatBits(0x1p-28F));
    EXPECT_EQ(product(arch, 2, 0x1p-130F, 0x1p100F), 0);
    EXPECT_EQ(product(arch, 3, 0x1p-70F, 0x1p-70F), floatBits(0x1p-138F));
  }
  EXPECT_EQ(product("gfx90a", 1, 0x1p-70F, 0x1p-70F), 0);
  EXPECT_EQ(product("gfx942", 1, 0x1p-70F, 0x1p-70F), floatBits(0x1p-138F));
}

TEST(Matrix, IntegersAreSignedAsAskedAndWrapOrSaturate) {
  auto sum = [](const char *modifiers) {
    std::string code = strCat("v_mov_b32 v32, 0x7fffffff\nv_wmma_i32_16x16x16_iu8 v[32:39], v[8:9], v[8:9], v[32:39] ", modifiers);
    return firstResult("gfx1201", 0xFFFFFFFF, code.c_str());
  };
  EXPECT_EQ(sum(""), 0x7FFFFFFFU + 16 * 255 * 255);
  EXPECT_EQ(sum("neg_lo:[1,0,0]"), 0x7FFFFFFFU - 16 * 255);
  EXPECT_EQ(sum("neg_lo:[1,1,0] clamp"), 0x7FFFFFFFU);
}

TEST(Matrix, Scales) {
  // 128 products of fp4 ones.
  auto wmma = [](const char *scales) {
    std::string code = strCat("v_mov_b32 v4, 0x8281807f\nv_mov_b32 v5, 0\nv_mov_b32 v6, 0xfefefefe\ns_mov_b32 s8, 0x8281807f\ns_mov_b32 s9, 255\n"
                              "v_wmma_scale_f32_16x16x128_f8f6f4 v[32:39], v[8:15], v[8:15], 0, ", scales,
                              " matrix_a_fmt:MATRIX_FMT_FP4 matrix_b_fmt:MATRIX_FMT_FP4");
    return firstResult("gfx1250", 0x22222222, code.c_str());
  };
  EXPECT_EQ(wmma("v4, 0"), floatBits(32 * 15)) << "an inline zero stands for one";
  EXPECT_EQ(wmma("s8, 0"), floatBits(128)) << "an SGPR gives only its low byte";
  EXPECT_EQ(wmma("v5, v6"), floatBits(128)) << "2^-127 and 2^127 cancel";
  EXPECT_EQ(wmma("s9, 0"), 0x7FC00000);
  EXPECT_EQ(firstResult("gfx950", 0x22222222, "v_mov_b32 v4, 0x8281807f\n"
    "v_mfma_scale_f32_16x16x128_f8f6f4 v[32:35], v[8:11], v[8:11], 0, v4, v4 op_sel:[1,0,0] op_sel_hi:[0,1,0] cbsz:4 blgp:4"), floatBits(128 * 2 * 4));
}
// clang-format on

TEST(Matrix, AddsAConstantAndCountsItsWork) {
  // A and B hold ones, and an AGPR is not the VGPR of the same number.
  EmulatorStatistics statistics;
  Snippet snippet{.arch = "gfx942",
                  .code = R"(
    v_mov_b32 v4, 0x3f803f80
    v_mov_b32 v5, v4
    v_mfma_f32_16x16x16_bf16 a[0:3], v[4:5], v[4:5], 2.0
    v_accvgpr_read_b32 v2, a1)",
                  .options = {.statistics = &statistics}};
  EXPECT_EQ(snippet.resultLanes(), Words(64, floatBits(18)));
  EXPECT_EQ(statistics.matrixFlops, 2 * 16 * 16 * 16);
  EXPECT_EQ(statistics.instructions, 11);
}

} // namespace
} // namespace kernelgen::test
