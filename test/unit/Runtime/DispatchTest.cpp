//===- DispatchTest.cpp - Tests of checking and launching -----------------===//

#include "SampleManifest.h"
#include "kernelgen/Runtime/Invocation.h"

using namespace kernelgen;
using testing::Each;
using testing::ElementsAre;

namespace {

class Dispatch : public testing::Test {
protected:
  Dispatch() {
    fake.device.onLaunch = [this](const std::string &kernel,
                                  const LaunchShape &shape,
                                  std::span<const std::byte> bytes) {
      kernels.push_back(kernel);
      shapes.push_back(shape);
      arguments.emplace_back(bytes.begin(), bytes.end());
    };
  }

  void launch(const SampleCall &call, const Plan *forced = nullptr) const {
    fake.program.launch(call.tensors, call.workspace, forced);
  }

  CallSizes sizes(int64_t m) const { return dispatcher.bindSizes({{"m", m}}); }

  FakeProgram fake{sampleManifest()};
  const Dispatcher &dispatcher = fake.program.dispatcher();
  std::vector<std::string> kernels;
  std::vector<LaunchShape> shapes;
  std::vector<std::vector<std::byte>> arguments;
};

TEST_F(Dispatch, TheFirstPlanThatHoldsServes) {
  launch(SampleCall(16));
  launch(SampleCall(17));
  launch(SampleCall(1), &dispatcher.target().plans[1]);
  EXPECT_THAT(kernels, ElementsAre("split", "sum", "whole", "whole"));
  EXPECT_THAT(shapes[0].grid, ElementsAre(16, 1, 1));
  EXPECT_THAT(shapes[0].block, ElementsAre(256, 1, 1));
}

TEST_F(Dispatch, PacksArgumentsAtTheirNaturalAlignment) {
  SampleCall call(5);
  launch(call);
  ASSERT_EQ(arguments[0].size(), 36U);
  EXPECT_EQ(argumentAt<uint64_t>(arguments[0], 0), call.tensors[0]->address);
  EXPECT_EQ(argumentAt<uint64_t>(arguments[0], 8), 10U);
  EXPECT_EQ(argumentAt<uint64_t>(arguments[0], 16),
            call.workspace.address + 256);
  EXPECT_EQ(argumentAt<uint64_t>(arguments[0], 24), call.tensors[1]->address);
  EXPECT_EQ(argumentAt<int32_t>(arguments[0], 32), 1);
  EXPECT_EQ(argumentAt<uint64_t>(arguments[1], 8), call.workspace.address);
  EXPECT_EQ(argumentAt<int64_t>(arguments[1], 16), 5);

  call.tensors[1].reset();
  launch(call);
  EXPECT_EQ(argumentAt<uint64_t>(arguments[2], 24), 0U);
  EXPECT_EQ(argumentAt<int32_t>(arguments[2], 32), 0);
}

TEST_F(Dispatch, ZeroRowsNeedNoPointersAndSkipEmptyGrids) {
  SampleCall call(0);
  call.tensors[0]->address = call.tensors[2]->address = 0;
  launch(call);
  EXPECT_THAT(kernels, ElementsAre("sum"));
}

TEST_F(Dispatch, NamesTheTensorThatIsWrong) {
  auto launchChanged = [&](auto change) {
    SampleCall call(5);
    change(call);
    launch(call);
  };
#define EXPECT_CHANGE_REFUSED(change, ...)                                     \
  EXPECT_REFUSED(launchChanged([](SampleCall &call) { change; }), __VA_ARGS__)
  EXPECT_CHANGE_REFUSED(call.outShape[0] = 6, "'out' has shape [6, 4]",
                        "[5, 4]", "m=5");
  EXPECT_CHANGE_REFUSED(call.aShape[1] = 16, "'a' has shape [5, 16]", "[m, 8]");
  EXPECT_CHANGE_REFUSED(call.aShape[0] = -1, "'a'", "m from 0 to 2147483647");
  EXPECT_CHANGE_REFUSED(call.aShape[0] = INT64_MAX, "'a'",
                        "m from 0 to 2147483647");
  EXPECT_CHANGE_REFUSED(call.tensors[0]->shape = call.biasShape,
                        "'a' has shape [4]");
  EXPECT_CHANGE_REFUSED(call.tensors[0]->type = DataType::F16,
                        "'a' has type fp16", "bf16");
  EXPECT_CHANGE_REFUSED(call.tensors[0].reset(), "'a' is missing");
  EXPECT_CHANGE_REFUSED(call.tensors[2].reset(), "'out' is missing");
  EXPECT_CHANGE_REFUSED(call.tensors[1]->address = 0x1008,
                        "'bias' is at 0x1008", "16 bytes");
  EXPECT_CHANGE_REFUSED(call.tensors[0]->address = 0, "'a'", "null");
  EXPECT_CHANGE_REFUSED(call.workspace.address += 128, "'workspace'",
                        "256 bytes");
  EXPECT_CHANGE_REFUSED(call.tensors[2]->address = 0x100000040,
                        "'out' overlaps 'a'");
  EXPECT_CHANGE_REFUSED(call.workspace.address = 0x100,
                        "'workspace' overlaps 'a'");
  EXPECT_THAT(kernels, ElementsAre());
}

TEST_F(Dispatch, InputsMayShareMemoryAndOutputsMayAdjoinThem) {
  SampleCall call(5);
  call.tensors[1]->address = call.tensors[0]->address;
  call.tensors[2]->address = call.tensors[0]->address + 5 * 16;
  launch(call);
  EXPECT_EQ(kernels.size(), 2U);
}

TEST_F(Dispatch, RefusesWhatTheDeviceCannotLaunch) {
  EXPECT_REFUSED(launch(SampleCall(INT32_MAX)), "whole", "[2, 65536, 1]",
                 "65535 workgroups along y");
  EXPECT_REFUSED(launch(SampleCall(1 << 30)), "'m * 2'", "32 bits");
  EXPECT_REFUSED(
      launch(SampleCall(1 << 24), &dispatcher.target().plans.front()),
      "16777215 workgroups along x");
  EXPECT_THAT(kernels, ElementsAre());
}

TEST_F(Dispatch, AWorkspaceCoversEverySmallerProblemAndNoMore) {
  int64_t greatest = 0;
  for (int64_t m = 0; m < 300; ++m) {
    greatest = std::max(greatest, m <= 16 ? 256 + m * 100 : m * 10);
    SampleCall call(m);
    call.workspace.bytes = dispatcher.workspaceBytes(sizes(m));
    ASSERT_EQ(call.workspace.bytes, greatest);
    launch(call);
    --call.workspace.bytes;
    EXPECT_REFUSED(launch(call), std::to_string(greatest - 1),
                   std::to_string(greatest));
  }
}

TEST_F(Dispatch, AWorkspaceIsSafeUnderAPredicateThatDefiesBounds) {
  Manifest manifest = sampleManifest();
  manifest.targets[0].plans[0].when = Expr::parse("m % 1000 == 1");
  Dispatcher erratic(manifest, manifest.targets[0], 1);
  int64_t bytes =
      erratic.workspaceBytes(erratic.bindSizes({{"m", 2000000000}}));
  EXPECT_GE(bytes, 256 + int64_t{1999999001} * 100);
}

TEST_F(Dispatch, SaysWhichSizesThePlansServe) {
  Manifest manifest = sampleManifest();
  manifest.targets[0].plans.pop_back();
  EXPECT_REFUSED(
      Dispatcher(manifest, manifest.targets[0], 1).choosePlan(sizes(17)),
      "m=17", "m <= 16");
}

TEST_F(Dispatch, AnInvocationPoisonsOutputsAndWorkspace) {
  std::vector<uint16_t> workspace(256 / 2 + 3 * 50);
  fake.device.onLaunch = [&](const std::string &kernel, auto, auto bytes) {
    if (kernel == "sum")
      fake.device.read(argumentAt<uint64_t>(bytes, 8),
                       std::as_writable_bytes(std::span(workspace)));
  };
  {
    Invocation call(fake.program, sizes(3));
    call.run();
    EXPECT_THAT(workspace, Each(poisonPattern));
    EXPECT_EQ(call.buffer("out").readAll<uint16_t>(),
              std::vector(24, poisonPattern));
    EXPECT_EQ(call.buffer("a").readAll<uint16_t>(), std::vector<uint16_t>(24));
  }
  EXPECT_EQ(fake.device.liveAllocations(), 0U);
  EXPECT_REFUSED(
      Invocation(fake.program, sizes(3), {.places = {{"b", 0x1000}}}), "'b'",
      "a, bias, out");
}

} // namespace
