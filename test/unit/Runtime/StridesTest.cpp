//===- StridesTest.cpp - Tests of strided tensors -------------------------===//

#include "Helpers/FakeDevice.h"
#include "kernelgen/Runtime/Invocation.h"
#include "kernelgen/Support/Error.h"

#include <numeric>

using namespace kernelgen;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

namespace {

using Values = std::vector<int64_t>;

/// `x` and `out` are [b, r, 8]. Only the plan for odd layouts has a workspace.
Manifest stridedManifest() {
  using enum Argument::Kind;
  auto launch = [](const std::string &kernel) {
    Launch launch{kernel, {1, 1, 1}, {{Tensor, "x"}, {Tensor, "out"}}};
    for (const char *name : {"x_stride0", "x_stride1", "x_align", "units"})
      launch.arguments.push_back({I64, "", Expr::named(name)});
    return launch;
  };
  Manifest manifest{"kernel-gen test"};
  manifest.tensors = {
      makeTensor("x", TensorRole::Input, DataType::F16, {"b", "r", "8"}),
      makeTensor("out", TensorRole::Output, DataType::F16, {"b", "r", "8"})};
  manifest.tensors[0].strided = manifest.tensors[1].strided = true;
  manifest.tensors[0].alignment = 2;
  manifest.tensors[1].maxStrides = {maxStride, 1000, 1};
  manifest.targets = {makeTarget(
      {{"b", INT32_MAX}, {"r", INT32_MAX}},
      {{"wide", Expr::named("x_align") >= 16, "", 0, {}, {launch("wide")}},
       {"odd",
        1,
        "",
        0,
        {{"rows", Expr::named("r") * Expr::named("units")}},
        {launch("odd")}}})};
  return manifest;
}

class Strides : public testing::Test {
protected:
  Strides() {
    fake.device.onLaunch = [this](const std::string &name, auto, auto bytes) {
      kernel = name;
      passed.clear();
      for (size_t offset = 16; offset < bytes.size(); offset += 8)
        passed.push_back(argumentAt<int64_t>(bytes, offset));
    };
  }

  void launch(const Values &shape, const Values &x, const Values &out = {},
              DeviceAddress xAddress = 0x10000000,
              DeviceAddress outAddress = 0x8000) const {
    std::array<std::optional<TensorRef>, 2> tensors{
        TensorRef{DataType::F16, shape, xAddress, x},
        TensorRef{DataType::F16, shape, outAddress, out}};
    fake.program.launch(tensors, {0x100, 0x1000});
  }

  FakeProgram fake{stridedManifest()};
  const Dispatcher &dispatcher = fake.program.dispatcher();
  std::string kernel;
  /// Two strides, the alignment and the unit count.
  Values passed;
};

TEST_F(Strides, ReachExpressionsAndChooseThePlan) {
  launch({2, 3, 8}, {});
  EXPECT_EQ(kernel, "wide");
  EXPECT_THAT(passed, ElementsAre(24, 8, 16, 7));
  launch({2, 3, 8}, {0, 10, 1});
  EXPECT_EQ(kernel, "odd");
  EXPECT_THAT(passed, ElementsAre(0, 10, 4, 7));
  launch({2, 3, 8}, {8, 16, 1}, {8, 16, 1}, 0x10000002);
  EXPECT_THAT(passed, ElementsAre(8, 16, 2, 7));
}

TEST_F(Strides, DoNotMatterAlongAnAxisOfOneOrInAnEmptyTensor) {
  launch({1, 3, 8}, {-5, 8, 1}, {INT64_MAX, 8, 1});
  EXPECT_THAT(passed, ElementsAre(0, 8, 16, 7));
  launch({2, 0, 8}, {-1, 3, 7}, {0, 0, 0}, 1, 1);
  EXPECT_THAT(passed, ElementsAre(0, 0, 16, 7));
}

TEST_F(Strides, AreRefusedByTheTensorsName) {
  Values shape{2, 3, 8};
  EXPECT_REFUSED(launch(shape, {24, -8, 1}), "'x'", "[24, -8, 1]",
                 "stride 1 must be from 0");
  EXPECT_REFUSED(launch(shape, {INT64_MAX, 8, 1}), "'x'", "1099511627776");
  EXPECT_REFUSED(launch(shape, {48, 16, 2}), "'x'", "last stride must be 1");
  EXPECT_REFUSED(launch(shape, {8, 1}), "'x'", "each dimension");
  EXPECT_REFUSED(launch({INT32_MAX, 1, 8}, {maxStride, 8, 1}), "'x'", "2^59");
  EXPECT_REFUSED(launch(shape, {}, {}, 0x10000001), "'x'", "2 bytes");
  EXPECT_REFUSED(launch(shape, {}, {4096, 1008, 1}), "'out'", "0 to 1000");
  EXPECT_REFUSED(launch(shape, {}, {48, 12, 1}), "'out'", "16 bytes");
  EXPECT_REFUSED(launch(shape, {}, {0, 8, 1}), "'out'", "overlap");
  EXPECT_REFUSED(launch(shape, {}, {16, 8, 1}), "'out'", "overlap");
  EXPECT_REFUSED(launch(shape, {}, {}, 0x8000), "'out' overlaps 'x'");
  EXPECT_REFUSED(launch(shape, {}, {0x1000, 8, 1}, 0xa000),
                 "'out' overlaps 'x'");
  EXPECT_EQ(kernel, "");
}

TEST_F(Strides, MayLeaveRoomForAnotherTensor) {
  // The rows of x are 16 bytes of every 64, and out's follow them.
  constexpr DeviceAddress x = 0x10000000;
  Values shape{2, 3, 8}, strides{96, 32, 1};
  for (DeviceAddress out : {x + 16, x + 48, x - 16, x + 80})
    launch(shape, strides, strides, x, out);
  for (auto [from, to] :
       {std::pair(x, x + 64), {x + 2, x + 16}, {x - 2, x + 48}})
    EXPECT_REFUSED(launch(shape, strides, strides, from, to), "overlaps");
  EXPECT_REFUSED(launch(shape, strides, {96, 24, 1}, x, x + 16), "overlaps");
}

TEST_F(Strides, OfAPlainTensorMustBeContiguous) {
  TensorSpec plain = makeTensor("w", TensorRole::Input, DataType::I32, {});
  Values shape{2, 1, 3};
  EXPECT_EQ(footprintOf(plain, {plain.type, shape, 0, Values{3, 9, 1}}).bytes,
            24);
  EXPECT_REFUSED(footprintOf(plain, {plain.type, shape, 0, Values{4, 3, 1}}),
                 "'w'", "contiguous");
}

TEST_F(Strides, TheWorkspaceCoversEveryLayout) {
  EXPECT_EQ(
      dispatcher.workspaceBytes(dispatcher.bindSizes({{"b", 2}, {"r", 5000}})),
      5000 * 7);
}

TEST_F(Strides, AnInvocationScattersRowsAndWatchesTheGaps) {
  Invocation call(fake.program, dispatcher.bindSizes({{"b", 2}, {"r", 2}}),
                  {.layouts = {{"x", {{9, 20, 1}, 1}}, {"out", {{64, 8, 1}}}}});
  EXPECT_EQ(call.plan().name, "odd");
  std::vector<uint16_t> values(32);
  std::iota(values.begin(), values.end(), 0);
  DeviceBuffer &x = call.buffer("x");
  x.write(std::as_bytes(std::span(values)));
  EXPECT_EQ(x.readAll<uint16_t>(), values);
  const auto *stored = std::bit_cast<const uint16_t *>(x.address());
  EXPECT_THAT((std::array{stored[-1], stored[8], stored[9], stored[20]}),
              ElementsAre(poisonPattern, poisonPattern, 16, 8));
  call.run();
  EXPECT_THAT(passed, ElementsAre(9, 20, 2, 7));

  std::bit_cast<uint16_t *>(call.buffer("out").address())[16] = 0;
  EXPECT_THAT([&] { call.run(); },
              ThrowsMessage<Error>(HasSubstr("of 'out', at byte 32")));
}

} // namespace
