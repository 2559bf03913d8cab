//===- HipErrorTest.cpp - What the C API refuses, on the mock HIP ---------===//

#include "MoeLayer.h"

#include "Gpu/CodeObjectNote.h"

using namespace kernelgen;
using testing::AnyOf;
using testing::HasSubstr;

namespace {

const Ids someIds{0, 1, 2, 3, 4, 5};

class HipError : public HipTest {
protected:
  static void expectMessage(const std::vector<std::string> &parts) {
    for (const std::string &part : parts)
      EXPECT_THAT(kgLastError(), HasSubstr(part));
  }

  void expectUnopened(KgStatus expected, const std::vector<std::string> &parts,
                      int device = 0) {
    EXPECT_EQ(open(device), nullptr);
    EXPECT_EQ(status, expected);
    expectMessage(parts);
    EXPECT_EQ(mock::liveHipResources(), 0);
  }

  void editManifest(std::string_view from, std::string_view to) const {
    scratch.write(
        "out/manifest.json",
        replaced(readFile(folder / "manifest.json", UINT32_MAX), from, to));
  }
};

TEST_F(HipError, TheWrongGpuIsNamedBesideTheBundle) {
  build("--arch gfx942:xnack+");
  expectUnopened(KG_BAD_INPUT, {"gfx942:xnack+", "gfx942:sramecc+:xnack-"});
  mock::resetHip({{"gfx1201"}});
  expectUnopened(KG_BAD_INPUT, {"gfx942", "hip device 0", "gfx1201"});
  expectUnopened(KG_BAD_INPUT, {"no hip device 1", "has 1"}, 1);
  expectUnopened(KG_BAD_INPUT, {"no hip device -1"}, -1);
}

TEST_F(HipError, TheCodeItselfIsCheckedAgainstTheGpu) {
  build("--arch gfx942:xnack+");
  editManifest(R"("target_id": "gfx942:xnack+)", R"("target_id": "gfx942)");
  expectUnopened(KG_BAD_INPUT, {"is for gfx942:xnack+", "sramecc+:xnack-"});
}

TEST_F(HipError, ACodeObjectTooNewForHipIsNamedBesideIt) {
  build("--arch gfx942 --code-object-version 6");
  mock::resetHip({.newestCodeObject = 5});
  expectUnopened(KG_FAILED, {"HIP 6.2", "version 6", "hipErrorInvalidImage"});
  build("--arch gfx942 --code-object-version 5");
  EXPECT_NE(open(), nullptr) << kgLastError();
}

TEST_F(HipError, AnotherArgumentLayoutIsRefused) {
  build();
  editManifest(R"("i32": )", R"("i64": )");
  expectUnopened(KG_BAD_INPUT, {"takes arguments of [", "manifest passes ["});
}

TEST_F(HipError, AChangedFileIsRefused) {
  build();
  std::string file = readManifest(folder).targets[0].kernels[0].file;
  scratch.write("out/" + file, "text");
  expectUnopened(KG_BAD_INPUT, {file, "SHA-256"});
  folder = scratch / "none";
  expectUnopened(KG_BAD_INPUT, {"none", "not a bundle"});
}

TEST_F(HipError, ADamagedCodeObjectIsRefusedOrHarmless) {
  build();
  KernelSpec kernel = readManifest(folder).targets[0].kernels[0];
  std::string file = readFile(folder / kernel.file, UINT32_MAX);
  for (size_t length = 0; length < file.size(); length += 13)
    EXPECT_REFUSED(readCodeObjectNote(asBytes(file).first(length), kernel.name),
                   kernel.name, "cut short");
  int refused = 0;
  for (size_t index = 0; index < std::min<size_t>(file.size(), 2048); ++index) {
    std::string damaged = file;
    damaged[index] ^= 1 << index % 8;
    try {
      readCodeObjectNote(asBytes(damaged), kernel.name);
    } catch (const Error &error) {
      ASSERT_EQ(error.kind(), ErrorKind::BadInput) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(HipError, ABadCallNamesItsTensorAndReachesNoDriver) {
  build();
  OpenBundle bundle = open();
  MoeLayer layer(bundle.get(), 0, someIds);
  auto refuses = [&](const char *name, auto change,
                     const std::vector<std::string> &parts) {
    KgTensor &tensor = layer.tensor(name);
    KgTensor original = tensor;
    change(tensor);
    mock::hipFaults().failCall(-1);
    EXPECT_EQ(layer.launch(), KG_BAD_INPUT);
    EXPECT_EQ(mock::hipFaults().calls, 0);
    expectMessage(parts);
    tensor = original;
  };
#define EXPECT_CHANGE_REFUSED(name, change, ...)                               \
  refuses(name, [&](KgTensor &tensor) { tensor.change; }, {__VA_ARGS__})
  auto *x = static_cast<char *>(layer.tensor("x").data);
  std::array<int64_t, 2> zero{0, 1}, negative{-64, 1}, dense{64, 1};
  EXPECT_CHANGE_REFUSED("x", data = x + 2, "'x'", "16 bytes");
  EXPECT_CHANGE_REFUSED("x", data = nullptr, "'x'", "null");
  EXPECT_CHANGE_REFUSED("out", data = x, "'out' overlaps 'x'");
  EXPECT_CHANGE_REFUSED("out", strides = zero.data(), "'out'", "[0, 1]");
  EXPECT_CHANGE_REFUSED("x", strides = negative.data(), "'x'", "[-64, 1]");
  EXPECT_CHANGE_REFUSED("x", type = KG_FP16, "'x' has type fp16", "bf16");
  EXPECT_CHANGE_REFUSED("x", type = 0, "'x' has type 0");
  EXPECT_CHANGE_REFUSED("x", rank = 9, "'x' has rank 9");
  EXPECT_CHANGE_REFUSED("x", shape = nullptr, "'x'", "shape");
  EXPECT_CHANGE_REFUSED("x", name = "y", "no tensor 'y'", "x, w1");
  EXPECT_CHANGE_REFUSED("x", name = "w1", "'w1' is given twice");
  EXPECT_CHANGE_REFUSED("x", name = nullptr, "name' is null");

  layer.tensor("x").strides = dense.data();
  EXPECT_EQ(layer.launch(), KG_OK) << kgLastError();
}

TEST_F(HipError, NullArgumentsAreRefused) {
  KgBundle *bundle = nullptr;
  EXPECT_EQ(kgOpen(nullptr, KG_HIP, 0, &bundle), KG_BAD_INPUT);
  EXPECT_EQ(kgOpen(".", KG_HIP, 0, nullptr), KG_BAD_INPUT);
  EXPECT_EQ(kgOpen(".", 0, 0, &bundle), KG_BAD_INPUT);
  expectMessage({"KG_HIP or KG_CUDA"});
  EXPECT_EQ(kgWorkspaceSize(nullptr, nullptr, 0, nullptr), KG_BAD_INPUT);
  EXPECT_EQ(kgLaunch(nullptr, nullptr, 0, nullptr, 0, nullptr), KG_BAD_INPUT);
  expectMessage({"'bundle' is null"});
  kgClose(nullptr);
}

/// The device is not the thread's own, so that every call has to switch to it.
TEST_F(HipError, EachCallFailsInTurn) {
  build("--arch gfx942 --tile 16x64x32");
  std::vector<uint16_t> expected = expectedFor(someIds);
  mock::Faults &faults = mock::hipFaults();
  std::set<std::string> reported;
  for (int64_t index = 0; index == 0 || !faults.failed.empty(); ++index) {
    mock::resetHip({{"gfx942", "gfx942"}});
    faults.failCall(index);
    try {
      OpenBundle bundle = open(1);
      if (bundle) {
        MoeLayer layer(bundle.get(), 1, someIds);
        if (status = layer.launch(); status == KG_OK)
          EXPECT_EQ(layer.output(), expected);
      }
      if (status != KG_OK)
        throw Error(static_cast<ErrorKind>(status), kgLastError());
      // Only a failure to tidy up may pass in silence.
      EXPECT_THAT(faults.failed,
                  AnyOf("", "hipSetDevice", "hipFree", "hipModuleUnload"));
    } catch (const Error &error) {
      EXPECT_EQ(error.kind(), ErrorKind::Internal);
      EXPECT_THAT(error.what(),
                  HasSubstr(faults.failed + " failed with hipErrorUnknown"));
      reported.insert(faults.failed);
    }
    EXPECT_EQ(mock::liveHipResources(),
              faults.failed == "hipFree" || faults.failed == "hipModuleUnload")
        << "call " << index << ", " << faults.failed;
  }
  EXPECT_EQ(reported.size(), 12U);
}

} // namespace
