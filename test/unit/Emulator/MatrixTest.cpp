//===- MatrixTest.cpp - Lane maps, against AMD's tables -------------------===//
//
// The tables are the output of AMD's Matrix Instruction Calculator. It does not
// know gfx1250, which the tests with Triton's kernels cover instead.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"
#include "kernelgen/Support/Floats.h"

#include <filesystem>
#include <fstream>
#include <gtest/gtest.h>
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

/// Appends the operand's registers, one after another, as `encode` packs them.
template <typename Element>
void appendRegisters(Words &data, const LaneMap &map, const Matrix &matrix,
                     Element (*encode)(float)) {
  constexpr size_t perRegister = 4 / sizeof(Element);
  for (size_t first = 0; first < map[0].size(); first += perRegister)
    for (const std::vector<Position> &lane : map) {
      uint32_t word = 0;
      for (size_t i = 0; i < perRegister; ++i)
        word |= uint32_t{encode(matrix.at(lane[first + i]))} << 16 * i;
      data.push_back(word);
    }
}

uint32_t floatBits(float value) { return std::bit_cast<uint32_t>(value); }

struct Case {
  const char *arch;
  const char *family;
  const char *instruction;
  /// The register file: 'v' or 'a'.
  char file;
};

/// Loads A, B and C into consecutive registers, and stores D over C.
std::string codeFor(const Case &test, const char *type, size_t inputs,
                    size_t outputs) {
  auto range = [&](size_t first, size_t count) {
    return strCat(test.file, '[', 8 + first, ':', 7 + first + count, ']');
  };
  size_t stride = 4 * waveSizeOf(test.arch);
  std::string loads, stores;
  for (size_t i = 0; i < 2 * inputs + outputs; ++i) {
    std::string address = strCat("v_or_b32 v2, ", i * stride, ", v1\n");
    loads += strCat(address, "global_load_dword ", test.file, 8 + i,
                    ", v2, s[4:5]\n");
    if (i >= 2 * inputs)
      stores += strCat(address, "global_store_dword v2, ", test.file,
                       8 + outputs + i, ", s[4:5]\n");
  }
  return strCat(loads, stride == 256 ? "s_waitcnt 0\n" : "s_wait_loadcnt 0\n",
                test.instruction, type, ' ',
                range(2 * inputs + outputs, outputs), ", ", range(0, inputs),
                ", ", range(inputs, inputs), ", ", range(2 * inputs, outputs),
                '\n', stores);
}

void checkProduct(const Case &test, const std::filesystem::path &tables) {
  auto mapOf = [&](char operand) {
    return readLaneMap(tables / strCat(test.family, '.', test.instruction,
                                       "_bf16.", operand, ".csv"));
  };
  LaneMap mapA = mapOf('A'), mapB = mapOf('B'), mapD = mapOf('D');
  ASSERT_EQ(mapD.size(), waveSizeOf(test.arch)) << "no table in " << tables;
  size_t m = std::sqrt(mapD.size() * mapD[0].size());
  size_t depth = mapA.size() * mapA[0].size() / m;
  Matrix a(1), b(2), c(3), d = c;
  for (size_t row = 0; row < m; ++row)
    for (size_t column = 0; column < m; ++column)
      for (size_t k = 0; k < depth; ++k)
        d.values[row][column] += a.at({row, k}) * b.at({k, column});

  for (auto [type, encode] :
       {std::pair("_bf16", &floatToBf16), {"_f16", floatToFp16}}) {
    Words data;
    appendRegisters(data, mapA, a, encode);
    appendRegisters(data, mapB, b, encode);
    Words expected = data;
    appendRegisters(data, mapD, c, floatBits);
    appendRegisters(expected, mapD, d, floatBits);
    Snippet snippet{test.arch,
                    codeFor(test, type, mapA[0].size() / 2, mapD[0].size()),
                    data};
    EXPECT_EQ(snippet.run(), expected) << test.instruction << type;
  }
}

TEST(Matrix, LaneMapsMatchAmdsCalculator) {
  const char *folder = std::getenv("KERNELGEN_TEST_DATA");
  if (!folder)
    GTEST_SKIP() << "KERNELGEN_TEST_DATA does not name a folder with layouts/";
  for (const Case &test : {Case{"gfx942", "gfx942", "v_mfma_f32_16x16x16", 'v'},
                           {"gfx942", "gfx942", "v_mfma_f32_32x32x8", 'v'},
                           {"gfx942", "gfx942", "v_mfma_f32_32x32x8", 'a'},
                           {"gfx1201", "gfx12", "v_wmma_f32_16x16x16", 'v'}})
    checkProduct(test, std::filesystem::path(folder) / "layouts");
}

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
