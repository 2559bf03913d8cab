//===- TargetTest.cpp - Target ids and matrix atoms -----------------------===//

#include "kernelgen/Target/Target.h"

#include "Helpers/Helpers.h"
#include "kernelgen/Support/Error.h"

#include <fstream>

using namespace kernelgen;

namespace {

TEST(Target, IdsHaveOneSpelling) {
  Target target = Target::parse("GFX942:xnack-:sramecc+");
  EXPECT_EQ(target.id(), "gfx942:sramecc+:xnack-");
  EXPECT_THAT(target.features(), testing::ElementsAre("+sramecc", "-xnack"));
  for (const Chip &chip : allChips())
    EXPECT_EQ(&Target::parse(chip.name).chip(), &chip);
}

TEST(Target, RefusesOtherIds) {
  EXPECT_REFUSED(Target::parse(""), "unknown target", "gfx942");
  EXPECT_REFUSED(Target::parse("gfx94"), "'gfx94'", "gfx1250");
  EXPECT_REFUSED(Target::parse("gfx942:xnack+:xnack-"), "each once");
  EXPECT_REFUSED(Target::parse("gfx942::"), "bad feature");
  EXPECT_REFUSED(Target::parse("gfx1201:xnack+"), "it has none");
}

Point elementAt(const Layout &layout, unsigned reg, unsigned lane) {
  Point a = positionOf(layout.registers, reg),
        b = positionOf(layout.lanes, lane);
  return {a[Row] + b[Row], a[Col] + b[Col]};
}

/// A table has a line for each lane, with a cell such as A[1][2] for each
/// register. B's cells are [k][n].
void expectTable(const std::string &stem, char matrix, const Layout &layout) {
  std::ifstream table(
      *sharedFile(strCat("layouts/", stem, '.', matrix, ".csv")));
  std::string line;
  ASSERT_TRUE(std::getline(table, line)) << stem;
  for (unsigned lane = 0; lane < 1U << layout.lanes.size(); ++lane) {
    std::string ours = strCat(lane);
    for (unsigned reg = 0; reg < layout.registerCount(); ++reg) {
      Point at =
          elementAt(matrix == 'B' ? layout.transposed() : layout, reg, lane);
      ours += strCat(',', matrix, '[', at[Row], "][", at[Col], ']');
    }
    table >> line;
    ASSERT_EQ(ours, line) << stem;
  }
  EXPECT_FALSE(table >> line);
}

TEST(MatrixAtom, FragmentsMatchAmdsTables) {
  if (!sharedFile("layouts"))
    GTEST_SKIP() << "KERNELGEN_TEST_DATA is not set";
  struct Case {
    const char *chip;
    int64_t size;
    const char *table;
  };
  for (auto [chip, size, table] :
       {Case{"gfx942", 16, "gfx942.v_mfma_f32_16x16x16_bf16"},
        Case{"gfx942", 32, "gfx942.v_mfma_f32_32x32x8_bf16"},
        Case{"gfx1100", 16, "gfx11.v_wmma_f32_16x16x16_bf16"},
        Case{"gfx1201", 16, "gfx12.v_wmma_f32_16x16x16_bf16"}}) {
    for (DataType type : {DataType::BF16, DataType::F16}) {
      const MatrixAtom *atom = Target::parse(chip).arch().findAtom(type, size);
      ASSERT_TRUE(atom) << table;
      expectTable(table, 'A', atom->operand);
      expectTable(table, 'B', atom->operand);
      expectTable(table, 'D', atom->result);
    }
  }
}

/// In one instruction, the lanes that feed row m and column n of the result
/// must hold the rows of b and of a that its element stands for.
void expectOperandsAgree(const MatrixAtom &atom, const Layout &sums) {
  Layout a = atom.operandLayout(sums, MmaSide::A, atom.sliceDepth());
  Layout b = atom.operandLayout(sums, MmaSide::B, atom.sliceDepth(), &a);
  ASSERT_EQ(a.findFault({sums.shape()[Row], atom.sliceDepth()}), std::nullopt);
  ASSERT_EQ(b.findFault({sums.shape()[Col], atom.sliceDepth()}), std::nullopt);
  EXPECT_TRUE(atom.takesOperand(sums, MmaSide::B, b, a));
  EXPECT_EQ(a.vectorWidth(Col) % 8, 0);

  unsigned lanes = 1U << sums.lanes.size();
  for (unsigned feeder = 0; feeder < lanes; ++feeder) {
    int64_t fed = elementAt(atom.operand, 0, feeder)[Row];
    Point ofA = elementAt(a, 0, feeder), ofB = elementAt(b, 0, feeder);
    ASSERT_EQ(ofA[Col], ofB[Col]);
    for (unsigned lane = 0; lane < lanes; ++lane) {
      for (unsigned reg = 0; reg < atom.result.registerCount(); ++reg) {
        Point theirs = elementAt(atom.result, reg, lane);
        Point ours = elementAt(sums, reg, lane);
        ASSERT_EQ(theirs[Row] == fed, ours[Col] == ofB[Row]);
        ASSERT_EQ(theirs[Col] == fed, ours[Row] == ofA[Row]);
      }
    }
  }
}

TEST(MatrixAtom, OperandsFeedTheirAccumulator) {
  for (const char *chip :
       {"gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250"}) {
    const Architecture &arch = Target::parse(chip).arch();
    for (const MatrixAtom &atom : arch.atoms) {
      for (Point waves : {Point{1, 1}, Point{2, 4}}) {
        for (int64_t repeats : {1, 4}) {
          Point shape{atom.size() * waves[Row] * repeats,
                      atom.size() * waves[Col] * repeats};
          SCOPED_TRACE(
              strCat(atom.intrinsic, ' ', shape[Row], 'x', shape[Col]));
          Layout sums = atom.accumulatorLayout(shape, waves);
          ASSERT_EQ(sums.findFault(shape), std::nullopt);
          EXPECT_EQ(arch.findAtom(atom.factors, sums), &atom);
          expectOperandsAgree(atom, sums);
        }
      }
    }
  }
}

} // namespace
