//===- BankConflictTest.cpp - Hot loops are free of bank conflicts --------===//

#include "Harness.h"
#include "Operations/Attention/Operation.h"
#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Reference/Verify.h"

using namespace kernelgen;

namespace {

class BankConflicts : public OnEachTarget {
protected:
  static void expectNoneInAnyHotLoop(const Problem &problem,
                                     bool onlyReads = false) {
    Built built(problem, GetParam());
    EmulatorStatistics statistics;
    std::unique_ptr<Device> device =
        createEmulator({.statistics = &statistics});
    Program program(built.bundle, built.bundle.target(""), *device);
    for (const Trial &trial : verifyPlans(program, problem, 1))
      ASSERT_EQ(trial.verdict.failure(), "");

    ASSERT_GT(statistics.matrixFlops, 0);
    for (const auto &[name, kernel] : statistics.kernels.at(GetParam())) {
      if (!kernel.matrixFlops)
        continue;
      // Its parts of K are too short for a loop.
      if (!name.ends_with("_unsorted"))
        EXPECT_GT(kernel.hotLoop.ldsBytesRead, 0) << name;
      for (const InstructionStatistics &instruction : kernel.code)
        EXPECT_FALSE(instruction.isInHotLoop && instruction.bankConflicts &&
                     (!onlyReads || instruction.ldsBytesRead))
            << name << ": " << instruction.text << " met "
            << instruction.bankConflicts << " conflicts in "
            << instruction.instructions << " runs";
    }
  }
};

// K is long enough that no variant's loop is unrolled away, even in eight
// parts.
TEST_P(BankConflicts, Gemm) {
  expectNoneInAnyHotLoop(GemmProblem{DataType::BF16, 128, 12288});
}

TEST_P(BankConflicts, Moe) {
  expectNoneInAnyHotLoop(MoeProblem{DataType::BF16, 1024, 1024, 2, 1});
}

// Lanes that turn the values as they store them may still conflict.
TEST_P(BankConflicts, AttentionsReads) {
  expectNoneInAnyHotLoop(AttentionProblem{.heads = 1,
                                          .kvHeads = 1,
                                          .headDim = 128,
                                          .valueDim = 128,
                                          .scale = 0.125},
                         /*onlyReads=*/true);
}

INSTANTIATE_FOR_EACH_TARGET(BankConflicts);

} // namespace
