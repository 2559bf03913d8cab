//===- HipLaunchTest.cpp - The C API's promises, on the mock HIP ----------===//

#include "MoeLayer.h"

#include <latch>
#include <random>
#include <thread>

using namespace kernelgen;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

/// This thread's, other than the mock's own.
static thread_local size_t allocations = 0;

void *operator new(size_t bytes) {
  allocations += !mock::isInsideHip();
  if (void *memory = std::malloc(bytes))
    return memory;
  throw std::bad_alloc();
}

void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

namespace {

/// Four tokens: a slot for each expert, all to one, repeats, some and no ids.
const std::vector<Ids> routings{{0, 1, 2, 3, 4, 5, 6, 7},
                                {5, 5, 5, 5, 5, 5, 5, 5},
                                {1, 1, 7, 7, 1, 7, 0, 0},
                                {3, -1, 99, 2, -1, -1, 6, 3},
                                Ids(8, -1)};

using HipLaunch = HipTest;

TEST_F(HipLaunch, TheAdvertisedWorkspaceServesEveryRoutingAndNoLessDoes) {
  build();
  EXPECT_THAT(expectedFor(routings.back()), Each(0));
  for (uint64_t boundary : {uint64_t{1} << 31, uint64_t{1} << 32}) {
    mock::resetHip({.boundary = boundary});
    OpenBundle bundle = open();
    for (const Ids &ids : routings) {
      MoeLayer layer(bundle.get(), 0, ids);
      ASSERT_EQ(layer.launch(), KG_OK) << kgLastError();
      EXPECT_EQ(layer.output(), expectedFor(ids));
      size_t needed = layer.workspaceBytes--;
      EXPECT_EQ(layer.launch(), KG_BAD_INPUT);
      EXPECT_THAT(kgLastError(), AllOf(HasSubstr(std::to_string(needed - 1)),
                                       HasSubstr(std::to_string(needed))));
    }
  }
}

TEST_F(HipLaunch, ZeroTokensNeedNoPointersAndNoEmptyGrid) {
  build();
  OpenBundle bundle = open();
  MoeLayer layer(bundle.get(), 0, {});
  ASSERT_EQ(layer.tensor("x").data, nullptr);
  EXPECT_EQ(layer.launch(), KG_OK) << kgLastError();
  EXPECT_TRUE(layer.output().empty());
}

TEST_F(HipLaunch, TheFirstCallIsCapturedAndReplayedWithChangingRouting) {
  build();
  std::vector<std::vector<uint16_t>> expected;
  for (const Ids &ids : routings)
    expected.push_back(expectedFor(ids));
  size_t unopened = allocations;
  OpenBundle bundle = open();
  ASSERT_GT(allocations, unopened) << "the library's allocations go uncounted";
  MoeLayer layer(bundle.get(), 0, routings.front());

  mock::HipCapture::Graph graph;
  {
    mock::HipCapture capture(graph);
    size_t before = allocations;
    ASSERT_EQ(layer.launch(&capture), KG_OK) << kgLastError();
    EXPECT_EQ(allocations, before);
  }
  EXPECT_THAT(layer.output(), Each(poisonPattern));

  std::minstd_rand random;
  for (int replay = 0; replay < 1000; ++replay) {
    size_t choice = random() % routings.size();
    layer.route(routings[choice]);
    for (const auto &node : graph)
      node();
    ASSERT_EQ(layer.output(), expected[choice]) << "replay " << replay;
  }
}

TEST_F(HipLaunch, ThirtyTwoThreadsShareEightDevices) {
  constexpr int deviceCount = 8, threadCount = 32;
  mock::resetHip({std::vector<std::string>(deviceCount, "gfx942")});
  build();
  std::vector<std::vector<uint16_t>> expected;
  for (const Ids &ids : routings)
    expected.push_back(expectedFor(ids));
  std::vector<OpenBundle> bundles;
  for (int device = 0; device < deviceCount; ++device)
    bundles.push_back(open(device));

  std::latch ready(threadCount), refused(threadCount);
  auto serve = [&](int index) {
    int device = index % deviceCount, ownDevice = index / 4;
    mock::currentHipDevice() = ownDevice;
    MoeLayer layer(bundles[device].get(), device, routings.front());
    ready.arrive_and_wait();
    for (size_t round = 0; round < 4; ++round) {
      size_t choice = (index + round) % routings.size();
      layer.route(routings[choice]);
      EXPECT_EQ(layer.launch(), KG_OK) << kgLastError();
      EXPECT_EQ(layer.output(), expected[choice]);
    }
    EXPECT_EQ(mock::currentHipDevice(), ownDevice);

    layer.workspaceBytes = index;
    EXPECT_EQ(layer.launch(), KG_BAD_INPUT);
    refused.arrive_and_wait();
    EXPECT_THAT(kgLastError(), HasSubstr(strCat("has ", index, " bytes")));
  };
  std::vector<std::jthread> threads;
  for (int index = 0; index < threadCount; ++index)
    threads.emplace_back(serve, index);
  threads.clear();
  bundles.clear();
  EXPECT_EQ(mock::liveHipResources(), 0);
}

TEST_F(HipLaunch, EachDeviceTakesItsOwnTarget) {
  mock::resetHip({{"gfx1201", "gfx942:sramecc+:xnack-"}});
  build("--arch gfx942:xnack-,gfx1201");
  for (int device : {0, 1}) {
    OpenBundle bundle = open(device);
    MoeLayer layer(bundle.get(), device, routings.back());
    EXPECT_EQ(layer.launch(), KG_OK) << kgLastError();
    EXPECT_THAT(layer.output(), Each(0));
  }
}

} // namespace
