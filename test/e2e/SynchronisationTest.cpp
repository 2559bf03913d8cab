//===- SynchronisationTest.cpp - Deletes each wait and each barrier -------===//
//
// Shows that the emulator's checks can fail. Only a reported fault or hazard
// counts as a catch; a wrong result does not.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"
#include "Operations/Attention/Operation.h"
#include "Redundancy.h"
#include "Sabotage.h"
#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/File.h"

#include <gmock/gmock.h>
#include <iostream>
#include <random>

using namespace kernelgen;

namespace {

/// docs/figures.md says why none of these matters.
bool isHarmlessInFence(const Subject &subject, const Deletion &deletion) {
  std::string pattern = "^scope of global_store|^s_wait.* before \\w+_inv$";
  if (subject.arch == "gfx1201")
    pattern += "|^scope of global_atomic";
  if (subject.arch == "gfx1250")
    pattern += "|^s_wait_loadcnt.* before (global_wb|s_barrier_signal)$";
  return std::ranges::count(fencePartsIn(subject.code), deletion.parts,
                            &Deletion::parts) &&
         testing::Value(subject.describe(deletion),
                        testing::ContainsRegex(pattern));
}

class Deletions : public OnEachTarget {
protected:
  /// Works on every variant of the kernels whose names contain `kernels`.
  void deleteEach(const Problem &problem, std::string_view kernels) {
    Built built(problem, GetParam());
    Saboteur device(waitsAndBarriersIn, kernels);
    Program program(built.bundle, built.bundle.target(""), device);
    for (const Trial &trial : verifyPlans(program, problem, 1))
      ASSERT_EQ(trial.verdict.failure(), "");

    ASSERT_FALSE(device.subjects.empty());
    for (const Subject &subject : device.subjects) {
      EXPECT_FALSE(subject.deletions.empty()) << subject.name;
      std::span code =
          device.statistics.kernels.at(GetParam()).at(subject.name).code;
      for (const Deletion &deletion : subject.deletions) {
        ++all;
        faults += deletion.isFault;
        caught += deletion.isCaught();
        size_t at = deletion.parts[0];
        std::string why = redundancyOf(subject.code, code, at);
        std::string what = strCat(subject.name, ", `", code[at].text, "` at 0x",
                                  std::hex, code[at].address);
        EXPECT_FALSE(deletion.isFault && !why.empty())
            << what << " is needed, although " << why;
        if (deletion.isCaught())
          continue;
        if (why.empty() && isHarmlessInFence(subject, deletion))
          why = "its fence holds without it";
        EXPECT_NE(why, "") << what << " can be deleted unnoticed";
        std::cout << "Redundant: " << what << ": " << why << '\n';
      }
    }
  }

  size_t all = 0, faults = 0, caught = 0;
};

TEST_P(Deletions, AreCaughtOrRedundant) {
  deleteEach(GemmProblem{DataType::BF16, 136, 648}, "gemm");
  // With fewer experts, one wave would do all of an unsorted plan's routing.
  deleteEach(MoeProblem{DataType::BF16, 648, 72, 128, 2}, "moe_stage1");
  deleteEach(AttentionProblem{.heads = 2,
                              .kvHeads = 1,
                              .headDim = 64,
                              .valueDim = 64,
                              .causal = true,
                              .window = 100,
                              .scale = 0.125},
             "attention");
  std::cout << GetParam() << ": of " << all << " deletions, " << faults
            << " are faults and " << caught - faults << " only hazards\n";
  // Every survivor has its reason by now. This bounds how far those may reach.
  EXPECT_GE(100 * caught, 93 * all);
}

TEST_P(Deletions, FromFencesAreCaught) {
  GemmProblem problem{DataType::BF16, 64, 2048};
  Built built(problem, GetParam(), "--m 1");
  Saboteur device(fencePartsIn);
  Program program(built.bundle, built.bundle.target(""), device);
  ASSERT_EQ(verifySize(program, problem, 3, 1).verdict.failure(), "");
  ASSERT_EQ(device.subjects.size(), 1);
  const Subject &subject = device.subjects.front();
  for (const Deletion &deletion : subject.deletions) {
    caught += deletion.isCaught();
    EXPECT_TRUE(deletion.isCaught() || isHarmlessInFence(subject, deletion))
        << subject.describe(deletion) << " can be deleted unnoticed";
  }
  EXPECT_GE(caught, 5);
}

TEST_P(Deletions, OfPaddingAreCaughtOrNeedless) {
  Scratch folder;
  ASSERT_EQ(shell(folder, "kernel-gen attention --heads 1 --head-dim 64 "
                          "--seqlen 100 -o out --arch " +
                              GetParam())
                .status,
            0);
  size_t missed = 0;
  for (const auto &file : std::filesystem::directory_iterator(
           folder.path() / "out" / GetParam())) {
    CodeObject object = CodeObject::read(MappedFile(file.path()).bytes());
    std::vector code = disassemble(object, object.kernels.front());
    std::vector<size_t> padding = paddingIn(code);
    std::ranges::shuffle(padding, std::mt19937(1));
    padding.resize(std::min<size_t>(padding.size(), 30));
    for (size_t at : padding) {
      bool isCaught = isHazardWithout(object, code, at);
      caught += isCaught;
      missed += !isCaught && excuseFor(code, at).empty();
    }
  }
  EXPECT_GT(caught, 0);
  // The sample is small.
  EXPECT_GE(100 * caught, 90 * (caught + missed));
}

INSTANTIATE_FOR_EACH_TARGET(Deletions);

} // namespace
