//===- CudaTest.cpp - The C API on the mock CUDA driver -------------------===//

#include "MockCuda.h"

#include "Helpers/FakeDevice.h"
#include "kernelgen/kernelgen.h"

#include <cmath>

using namespace kernelgen;
using testing::AllOf;
using testing::AnyOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

constexpr const char *ptx = R"(.visible .entry copy(
  .param .u32 m, .param .align 64 .b8 map[128], .param .u64 out) {}
.visible .entry tail(.param .u64 units) { ld.param.u64 %rd1, [units]; })";

/// `copy` maps a strided `x` [m, 64]; `tail` follows it, and may start early.
Manifest makeManifest() {
  using enum Argument::Kind;
  Expr m = Expr::named("m");
  TensorMapSpec map{2, {64, m}, {Expr::named("x_stride0") * 2}, {64, 8}, 128};
  Launch copy{"copy",
              {m + 1, 2, 3},
              {{I32, "", m}, {Tensor, "x", 0, map}, {Tensor, "out"}}};
  Launch tail{"tail", {1, 1, 1}, {{I64, "", Expr::named("units")}}};
  Manifest manifest{"kernel-gen test"};
  manifest.tensors = {
      makeTensor("x", TensorRole::Input, DataType::BF16, {"m", "64"}),
      makeTensor("out", TensorRole::Output, DataType::BF16, {"m", "64"})};
  manifest.tensors[0].strided = true;
  manifest.targets = {{"sm_90a",
                       "sm_90a",
                       {{"m", INT32_MAX}},
                       {{.name = "copy",
                         .file = "sm_90a/all.ptx",
                         .threads = 384,
                         .dynamicSharedBytes = 200 << 10,
                         .cubin = "sm_90a/copy.cubin"},
                        {.name = "tail",
                         .file = "sm_90a/all.ptx",
                         .threads = 32,
                         .awaitsPrevious = true}},
                       {{"only", 1, "", 0, {}, {copy, tail}}}}};
  return manifest;
}

class Cuda : public testing::Test {
protected:
  Cuda() { reset(); }

  void reset(int64_t failAt = -1) {
    gpu = {.kernels = {{"copy", {4, 128, 8}}, {"tail", {8}}}};
    mock::cudaFaults().failCall(failAt);
  }

  /// Opens, launches and closes.
  KgStatus run(int64_t m, const std::vector<KgScalar> &scalars = {}) {
    writeBundle(manifest,
                {{"sm_90a/all.ptx", ptx}, {"sm_90a/copy.cubin", "ELF"}},
                scratch.path());
    KgBundle *bundle = nullptr;
    if (KgStatus status = kgOpen(scratch.path().c_str(), KG_CUDA, 0, &bundle))
      return status;
    std::array<int64_t, 2> shape{m, 64}, strides{80, 1};
    std::array<KgTensor, 2> tensors{
        {{"x", x, KG_BF16, 2, shape.data(), strides.data()},
         {"out", out, KG_BF16, 2, shape.data()}}};
    KgStatus status =
        kgLaunchWithScalars(bundle, tensors.data(), tensors.size(),
                            scalars.data(), scalars.size(), nullptr, 0, stream);
    kgClose(bundle);
    return status;
  }

  mock::CudaMachine &gpu = mock::cudaMachine();
  Manifest manifest = makeManifest();
  Scratch scratch;
  void *x = reinterpret_cast<void *>(0x10000000000);
  void *out = reinterpret_cast<void *>(0x20000000000);
  void *stream = &gpu;
};

TEST_F(Cuda, PassesScalarsMapsAndPointers) {
  ASSERT_EQ(run(5), KG_OK) << kgLastError();
  ASSERT_EQ(gpu.launches.size(), 2U);
  const mock::CudaLaunch &copy = gpu.launches[0], &tail = gpu.launches[1];
  EXPECT_THAT(copy.config.grid, ElementsAre(6, 2, 3));
  EXPECT_THAT(copy.config.block, ElementsAre(384, 1, 1));
  EXPECT_EQ(copy.config.sharedBytes, 200U << 10);
  EXPECT_EQ(copy.config.stream, stream);
  EXPECT_EQ(argumentAt<int32_t>(copy.parameters[0], 0), 5);
  EXPECT_THAT(copy.parameters[1], Each(std::byte{1}));
  EXPECT_EQ(argumentAt<void *>(copy.parameters[2], 0), out);
  EXPECT_EQ(argumentAt<int64_t>(tail.parameters[0], 0), 132);
  EXPECT_FALSE(copy.startsEarly);
  EXPECT_TRUE(tail.startsEarly);

  const mock::CudaMap &map = gpu.maps.at(0);
  EXPECT_EQ(map.address, x);
  EXPECT_EQ(map.type, cuda::UInt16);
  EXPECT_EQ(map.swizzle, cuda::Swizzle128);
  EXPECT_THAT(map.extents, ElementsAre(64, 5));
  EXPECT_THAT(map.strides, ElementsAre(160));
  EXPECT_THAT(map.box, ElementsAre(64, 8));
}

TEST_F(Cuda, ACallMayReplaceAScalarsDefault) {
  manifest.scalars = {{"scale", 0.5}};
  manifest.targets[0].plans[0].launches[0].arguments[0] = {
      Argument::Kind::Scalar, "scale"};
  ASSERT_EQ(run(5), KG_OK) << kgLastError();
  ASSERT_EQ(run(5, {{"scale", 3}}), KG_OK) << kgLastError();
  EXPECT_EQ(argumentAt<float>(gpu.launches.at(0).parameters[0], 0), 0.5);
  EXPECT_EQ(argumentAt<float>(gpu.launches.at(2).parameters[0], 0), 3);

  auto refusalOf = [&](const std::vector<KgScalar> &scalars) {
    EXPECT_NE(run(5, scalars), KG_OK);
    return std::string(kgLastError());
  };
  EXPECT_THAT(refusalOf({{"eps", 1}}), HasSubstr("no scalar 'eps'"));
  EXPECT_THAT(refusalOf({{"scale", 1}, {"scale", 2}}), HasSubstr("twice"));
  EXPECT_THAT(refusalOf({{"scale", NAN}}), HasSubstr("'scale' is nan"));
  EXPECT_EQ(gpu.launches.size(), 4U);
}

TEST_F(Cuda, AMapOfNothingIsZeros) {
  ASSERT_EQ(run(0), KG_OK) << kgLastError();
  EXPECT_THAT(gpu.launches.at(0).parameters[1], Each(std::byte{0}));
}

TEST_F(Cuda, AGridMayHaveMoreThreadsThanHipAllows) {
  EXPECT_EQ(run(1 << 30), KG_OK) << kgLastError();
}

TEST_F(Cuda, PrefersTheCubinAndFallsBackOnThePtx) {
  EXPECT_EQ(run(1), KG_OK);
  EXPECT_THAT(gpu.loadedImages, ElementsAre("ELF", ptx));
  reset();
  gpu.refused = "ELF";
  EXPECT_EQ(run(1), KG_OK);
  EXPECT_THAT(gpu.loadedImages, ElementsAre(ptx, ptx));
  gpu.refused = ".entry";
  EXPECT_EQ(run(1), KG_FAILED);
  EXPECT_THAT(kgLastError(), AllOf(HasSubstr("CUDA 12.4, cannot load tail"),
                                   HasSubstr("Unsupported .version")));
}

TEST_F(Cuda, NamesBothSidesOfAMismatch) {
  gpu.major = 8;
  EXPECT_EQ(run(1), KG_BAD_INPUT);
  EXPECT_THAT(kgLastError(),
              HasSubstr("sm_90a: cuda device 0 (Mock GPU) is sm_80"));

  reset();
  gpu.kernels["copy"][0] = 8;
  EXPECT_EQ(run(1), KG_BAD_INPUT);
  EXPECT_THAT(kgLastError(), AllOf(HasSubstr("[8, 128, 8] bytes"),
                                   HasSubstr("passes [4, 128, 8]")));

  reset();
  manifest.targets[0].kernels[1].dynamicSharedBytes = 300000;
  EXPECT_EQ(run(1), KG_FAILED);
  EXPECT_THAT(kgLastError(), AllOf(HasSubstr("tail 300000 bytes"),
                                   HasSubstr("CUDA_ERROR_INVALID_VALUE (1)")));
}

TEST_F(Cuda, AMapThatTheDriverRefusesLaunchesNothing) {
  std::vector<Launch> &launches = manifest.targets[0].plans[0].launches;
  launches[0].arguments[1].map->strides = {24};
  std::swap(launches[0], launches[1]);
  EXPECT_EQ(run(3), KG_FAILED);
  EXPECT_THAT(kgLastError(),
              HasSubstr("'x' with extents [64, 3], byte strides [24]"));
  EXPECT_TRUE(gpu.launches.empty());
}

TEST_F(Cuda, EachCallFailsInTurn) {
  const std::string &failed = mock::cudaFaults().failed;
  std::set<std::string> reported;
  for (int64_t index = 0; index == 0 || !failed.empty(); ++index) {
    reset(index);
    if (KgStatus status = run(5)) {
      EXPECT_EQ(status, KG_FAILED);
      EXPECT_THAT(kgLastError(), HasSubstr(failed + " failed with"));
      EXPECT_EQ(gpu.modules + gpu.contexts + gpu.pushedContexts, 0) << failed;
      reported.insert(failed);
      continue;
    }
    // Only a refused cubin, or a failure to tidy up, may pass in silence.
    EXPECT_EQ(gpu.launches.size(), 2U);
    EXPECT_THAT(failed, AnyOf("", "cuModuleLoadDataEx", "cuModuleUnload",
                              "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2",
                              "cuDevicePrimaryCtxRelease_v2"));
  }
  EXPECT_EQ(reported.size(), 14U);
}

} // namespace
