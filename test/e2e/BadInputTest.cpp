//===- BadInputTest.cpp - The command line, used wrongly ------------------===//

#include "Harness.h"

using namespace kernelgen;
using testing::HasSubstr;
using testing::IsEmpty;

namespace {

const std::string align = "kernel-gen align --experts 4 --block 4 ";

std::string moeWith(std::string_view from, std::string_view to) {
  return replaced("kernel-gen moe --hidden 64 --inter 32 --experts 4 --topk 2 "
                  "--arch gfx942 -o out",
                  from, to);
}

class CommandLine : public testing::Test {
protected:
  /// The command must exit with 2, say all the `parts`, and change no file.
  void expectRefusal(const std::string &command,
                     const std::vector<std::string> &parts) const {
    SCOPED_TRACE(command);
    auto before = snapshot(folder.path());
    Outcome outcome = shell(folder, command);
    EXPECT_EQ(outcome.status, 2);
    for (const std::string &part : parts)
      EXPECT_THAT(outcome.err, HasSubstr(part));
    EXPECT_TRUE(snapshot(folder.path()) == before);
  }

  std::string succeed(const std::string &command) const {
    Outcome outcome = shell(folder, command);
    EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.err;
    return outcome.out;
  }

  Scratch folder;
};

TEST_F(CommandLine, UsageErrorsExitWithTwo) {
  expectRefusal("kernel-gen", {"--help"});
  expectRefusal("kernel-gen moo", {"'moo'", "moe"});
  expectRefusal(moeWith("-o out", "-o out --fast"), {"--fast"});
  expectRefusal(moeWith("--inter 32", ""), {"inter is missing"});
  expectRefusal("kernel-gen verify out --inputs a", {"--expected"});
  EXPECT_THAT(succeed("kernel-gen --version"),
              testing::StartsWith("kernel-gen "));
  EXPECT_THAT(succeed("kernel-gen verify --help"), HasSubstr("--seed"));
}

TEST_F(CommandLine, RefusesAnUnknownTargetButNotFeatures) {
  expectRefusal(moeWith("gfx942", "gfx942,gfx9999"), {"gfx9999", "gfx1250"});
  expectRefusal(moeWith("gfx942", "gfx942:turbo+"), {"turbo"});
  succeed(align + "--arch gfx942:sramecc+:xnack- -o out --verify");
}

TEST_F(CommandLine, RefusesSizesOutOfRange) {
  for (std::string bad : {"9223372036854775808", "8.5", "0x40"})
    expectRefusal(moeWith("64", bad), {"hidden", bad});
  expectRefusal(moeWith("64", "100"), {"100", "multiple of 8"});
  expectRefusal(moeWith("--topk 2", "--topk 5"), {"topk is 5", "experts, 4"});
  expectRefusal(moeWith("64 --inter 32", "32768 --inter 16384"), {"2 GiB"});
}

TEST_F(CommandLine, RefusesAttentionAndSoftmaxThatItCannotBuild) {
  const std::string attention = "kernel-gen attention --arch gfx942 -o out ";
  const std::string plain = attention + "--heads 4 --head-dim 64 ";
  expectRefusal(attention + "--heads 3 --kv-heads 2 --head-dim 64",
                {"heads is 3", "multiple of kv-heads, 2"});
  expectRefusal(attention + "--heads 4", {"head-dim is missing"});
  expectRefusal(plain + "--causal --chunk 8 --window 4",
                {"chunk is 8", "window"});
  expectRefusal(plain + "--lookahead 8", {"needs --causal"});
  expectRefusal(plain + "--window 8", {"causal"});
  expectRefusal(plain + "--causal --window -1", {"window is -1"});
  expectRefusal(plain + "--dtype f32", {"f32", "bf16 or fp16"});
  expectRefusal(plain + "--exp2 slow", {"slow", "guarded"});
  expectRefusal(plain + "--grid 2d", {"2d", "persistent"});
  expectRefusal(plain + "--layer 1", {"--model"});
  expectRefusal(plain + "--tile 1024x1024x64", {"1024x1024"});
  for (std::string bad : {"0", "-1", "nan", "1e99"})
    expectRefusal(plain + "--scale " + bad, {"scale is"});
  for (std::string bad : {"0", "-8", "2147483648", "4k"}) {
    expectRefusal(plain + "--seqlen 128," + bad, {"seqlen", bad});
    expectRefusal(attention + "--head-dim 64 --heads " + bad, {"heads", bad});
    expectRefusal("kernel-gen softmax --arch gfx942 -o out --cols " + bad,
                  {"cols", bad});
  }
  expectRefusal("kernel-gen softmax --arch gfx942 -o out --cols 8 --dtype i8",
                {"i8", "f32, bf16 or fp16"});
}

TEST_F(CommandLine, RefusesWordsThatItDoesNotKnow) {
  expectRefusal(moeWith("-o", "--dtype f64 -o"), {"f64", "bf16"});
  expectRefusal(moeWith("-o", "--act relu -o"), {"relu", "silu"});
  expectRefusal(moeWith("-o", "--combine mean -o"), {"mean", "atomic"});
  expectRefusal(moeWith("-o", "--emit ptx -o"), {"ptx", "isa"});
}

TEST_F(CommandLine, RefusesATileThatCannotFit) {
  for (const char *arch : {"gfx942", "gfx1201", "gfx1250"})
    for (std::string tile : {"1024x1024x1024", "512x512x64", "16x64x4096",
                             "0x64x64", "17x64x64", "1x1x1", "64x64"})
      expectRefusal(moeWith("gfx942", strCat(arch, " --tile ", tile)), {tile});
}

TEST_F(CommandLine, RefusesBrokenFiles) {
  folder.write("dense.json", R"({"model_type": "llama", "hidden_size": 4096})");
  folder.write("cut.json", R"({"num_experts": )");
  folder.write("deep.json", std::string(100000, '['));
  folder.write("cut.mlir", "module {");
  folder.write("deep.mlir",
               "module attributes {a = " + std::string(100000, '['));
  folder.write("cut.hsaco", "\177ELF\2\1\1");
  const std::string moe = "kernel-gen moe --arch gfx942 -o out --model ";
  expectRefusal(moe + "dense.json", {"dense.json", "no experts"});
  for (std::string file : {"cut.json", "deep.json", "absent.json"})
    expectRefusal(moe + file, {file});
  for (std::string file : {"cut.mlir", "deep.mlir", "absent.mlir"})
    expectRefusal("kernel-gen compile --arch gfx942 -o out " + file, {file});
  expectRefusal("kernel-gen inspect cut.hsaco", {"cut.hsaco"});
}

TEST_F(CommandLine, NeverHarmsTheOutputFolder) {
  folder.write("mine/thesis.tex", "years of work");
  expectRefusal(align + "--arch gfx942 -o mine", {"mine", "not a bundle"});
  expectRefusal(align + "--arch gfx942 -o .", {"not a bundle"});

  succeed(align + "--arch gfx942 -o out --emit mlir,llvm,isa");
  folder.write("out/notes.txt", "mine");
  expectRefusal(moeWith("-o", "--tile 512x512x64 -o"), {});
  succeed(align + "--arch gfx1201 -o out");
  EXPECT_EQ(succeed("LC_ALL=C ls out"), "gfx1201\nmanifest.json\nnotes.txt\n");
}

TEST_F(CommandLine, RefusesADamagedBundleOrAnotherDevice) {
  succeed(align + "--arch gfx942 -o out");
  expectRefusal("kernel-gen verify out --arch gfx1250", {"gfx1250", "gfx942"});
  expectRefusal("kernel-gen verify out --device cuda",
                {"gfx942", "for hip, not cuda"});
  succeed("truncate -s 100 out/gfx942/*.hsaco");
  expectRefusal("kernel-gen verify out", {".hsaco", "SHA-256"});
  succeed("truncate -s 100 out/manifest.json");
  expectRefusal("kernel-gen verify out", {"manifest.json"});
}

TEST_F(CommandLine, GivesTheSameBytesAnywhere) {
  std::string build =
      moeWith("gfx942 -o out", "gfx942,gfx1250 --emit mlir,llvm,isa -o ");
  succeed(build + "first");
  succeed("mkdir 'a b' && cd 'a b' && HOME=/nonexistent LC_ALL=de_DE.UTF-8 "
          "taskset -c \"$(taskset -cp $$ | grep -o '[0-9]*$')\" " +
          build + "é");
  EXPECT_TRUE(snapshot(folder / "first") == snapshot(folder / "a b/é"));
}

TEST_F(CommandLine, FinishesItsWorkBehindAClosedPipe) {
  Outcome outcome = shell(
      folder,
      "(" + align + "--arch gfx942 -o out --verify; echo $? >status) | true");
  EXPECT_THAT(outcome.err, IsEmpty());
  EXPECT_EQ(succeed("cat status"), "0\n");
}

TEST_F(CommandLine, BuildsPublishedModels) {
  if (!sharedFile("configs"))
    GTEST_SKIP() << "KERNELGEN_TEST_DATA is not set";
  std::filesystem::create_directory_symlink(
      std::filesystem::absolute(*sharedFile("configs")), folder / "configs");
  // The tests of the config reader cover every model at every degree.
  auto build = [&](std::string_view kernel, std::string_view model,
                   std::string_view flags) {
    succeed(strCat("kernel-gen ", kernel, " -o out --model configs/", model,
                   ".json ", flags));
  };
  build("moe", "Qwen3-30B-A3B", "--tp 8 --arch gfx1201 --verify");
  build("moe", "Mixtral-8x7B-v0.1", "--arch gfx1250");
  build("moe", "Llama-4-Scout-17B-16E-Instruct", "--tp 2 --arch gfx1151");
  build("moe", "DeepSeek-V3", "--tp 8 --arch gfx942");
  succeed("kernel-gen verify out --size 2");
  build("moe", "gpt-oss-120b", "--tp 4 --arch gfx950");
  succeed("kernel-gen verify out --size 2");
  build("attention", "Qwen3-30B-A3B", "--tp 8 --arch gfx942 --verify");
  build("attention", "Kimi-K2-Instruct",
        "--causal --tp 8 --arch gfx1250 --verify");
  build("attention", "gpt-oss-20b", "--tp 8 --arch gfx1201 --verify");
  expectRefusal("kernel-gen attention --arch gfx942 -o out --model "
                "configs/gpt-oss-20b.json --no-causal",
                {"window of 128", "--no-causal"});
}

} // namespace
