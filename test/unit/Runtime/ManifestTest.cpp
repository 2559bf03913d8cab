//===- ManifestTest.cpp - Tests of manifest.json --------------------------===//

#include "SampleManifest.h"
#include "kernelgen/Support/Error.h"

using namespace kernelgen;

namespace {

class ManifestJson : public testing::Test {
protected:
  static Manifest read(std::string_view text) {
    return manifestFromJson(text, "manifest.json");
  }

  void readWith(std::string_view from, std::string_view to) const {
    read(replaced(text, from, to));
  }

  std::string text = manifestToJson(sampleManifest());
};

TEST_F(ManifestJson, ReadsBackWhatItWrote) {
  Manifest manifest = read(text);
  EXPECT_EQ(manifestToJson(manifest), text);
  EXPECT_EQ(manifest.problem, R"({"kind":"sample"})");
  EXPECT_EQ(manifest.targets[0].plans[0].launches[0].arguments[1].value.str(),
            "m * 2");
  EXPECT_THAT(text,
              testing::StartsWith(
                  "{\n  \"format\": \"kernel-gen-bundle\",\n  \"generator\""));
  manifest.problem.clear();
  EXPECT_EQ(read(manifestToJson(manifest)).problem, "");
}

TEST_F(ManifestJson, NamesTheFieldThatIsWrong) {
  EXPECT_REFUSED(readWith("kernel-gen-bundle", "other"), "format", "other");
  EXPECT_REFUSED(readWith(R"("version": 1)", R"("version": 2)"), "version is 2",
                 "must be 1");
  EXPECT_REFUSED(readWith(R"("threads": 256)", R"("threads": 0)"),
                 "targets[0].kernels[0].threads");
  EXPECT_REFUSED(readWith(R"("role": "input")", R"("role": "in")"),
                 "tensors[0].role", "inout");
  for (const char *key : {"packed", "packings"})
    EXPECT_REFUSED(readWith(key, "other"), std::string(key) + " is missing");
  EXPECT_REFUSED(readWith(R"("packed": false)", R"("packed": true)"),
                 "plans[0].packed", "packs nothing");
  EXPECT_REFUSED(
      readWith(R"("optional": false)", R"("optional": false, "unless": "out")"),
      "tensors[0].unless", "optional input");
  EXPECT_REFUSED(
      readWith(R"("optional": true)", R"("optional": true, "with": "bias")"),
      "tensors[1].with", "no other");
  EXPECT_REFUSED(readWith(R"("tensor": "a")", R"("packed": "a")"),
                 "plans[0].launches", "only a packing");
  EXPECT_REFUSED(readWith(R"("kernel": "sum")", R"("kernel": "add")"),
                 "launches[1].kernel", "split, sum");
  EXPECT_REFUSED(readWith(R"("tensor": "a")", R"("tensor": "b")"),
                 "arguments[0].tensor");
  EXPECT_REFUSED(readWith(R"("tensor": "a")", R"("f64": "1")"), "arguments[0]",
                 "i64");
  EXPECT_REFUSED(readWith(R"("workspace": "parts")", R"("workspace": "rows")"),
                 "flags, parts");
  EXPECT_REFUSED(readWith(R"("name": "large")", R"("name": "small")"),
                 "plans[1].name", "repeats");
  EXPECT_REFUSED(readWith(R"("target_id": "gfx942)", R"("target_id": "gfx950)"),
                 "target_id");
  EXPECT_REFUSED(readWith("m <= 16", "n <= 16"), "plans[0].when", "'n'");
  EXPECT_REFUSED(readWith("m <= 16", "m <="), "plans[0].when", "column 5");
  EXPECT_REFUSED(readWith(R"("8")", R"("k")"), "sizes lacks 'k'");
  EXPECT_REFUSED(readWith("0000", "ZZZZ"), "sha256");
}

TEST_F(ManifestJson, KeepsAndChecksWhatNvidiaKernelsNeed) {
  Manifest manifest = sampleManifest();
  KernelSpec &kernel = manifest.targets[0].kernels[0];
  kernel.cubin = "gfx942/a.cubin";
  kernel.cubinSha256 = std::string(64, '1');
  std::vector<Argument> &arguments =
      manifest.targets[0].plans[0].launches[0].arguments;
  arguments[0].map = {2, {8, Expr::named("units")}, {16}, {8, 77}, 32};
  text = manifestToJson(manifest);
  EXPECT_EQ(manifestToJson(read(text)), text);

  EXPECT_REFUSED(readWith("gfx942/a.cubin", "../a.cubin"), "cubin.file");
  EXPECT_REFUSED(readWith("77", "257"), "map.box[1]", "256");
  EXPECT_REFUSED(readWith(R"("16")", ""), "map.strides", "needs 1");
  EXPECT_REFUSED(readWith(R"(_bytes": 32)", R"(_bytes": 96)"), "swizzle_bytes");
  EXPECT_REFUSED(readWith(R"(_bytes": 2,)", R"(_bytes": 3,)"), "element_bytes");
  EXPECT_REFUSED(readWith(R"("tensor": "a")", R"("i32": "1")"), "has a map");
  EXPECT_REFUSED(readWith("units", "a_stride0"), "uses 'a_stride0'");
  arguments.assign(maxTensorMaps + 1, Argument(arguments[0]));
  EXPECT_REFUSED(read(manifestToJson(manifest)), "9 maps", "at most 8");
}

TEST_F(ManifestJson, PathsCannotLeaveTheBundle) {
  for (const char *path : {"../a", "/a", "a/..", "a/../../b", "a", "a/", "",
                           "./a", "a/b\\u0000"}) {
    EXPECT_REFUSED(readWith("gfx942/split.hsaco", path), "kernels[0].file",
                   "inside the bundle");
    EXPECT_REFUSED(readWith(R"("listings": {)",
                            strCat(R"("listings": {")", path, R"(": "")")),
                   "inside the bundle");
  }
}

TEST_F(ManifestJson, RefusesEveryTruncationAndDeepNesting) {
  for (size_t length = 0; length + 1 < text.size(); length += 7)
    EXPECT_REFUSED(read(text.substr(0, length)),
                   "manifest.json is not valid JSON");
  EXPECT_REFUSED(readWith(R"("sample")", std::string(100000, '[')),
                 "nested too deeply");
}

TEST_F(ManifestJson, AFlippedBitIsRefusedOrHarmless) {
  int refused = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    if (text[index] == ' ')
      continue;
    std::string damaged = text;
    damaged[index] ^= 1 << index % 8;
    try {
      manifestToJson(read(damaged));
    } catch (const Error &error) {
      ASSERT_EQ(error.kind(), ErrorKind::BadInput) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

} // namespace
