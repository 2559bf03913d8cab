//===- AllocationTest.cpp - A call must not allocate ----------------------===//

#include "SampleManifest.h"

using namespace kernelgen;

static size_t allocations = 0;

void *operator new(size_t bytes) {
  ++allocations;
  if (void *memory = std::malloc(bytes))
    return memory;
  throw std::bad_alloc();
}

void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

TEST(Allocation, EvenTheFirstCallMakesNone) {
  FakeProgram fake(sampleManifest());
  int launches = 0;
  fake.device.onLaunch = [&](auto &&...) { ++launches; };
  SampleCall call(9);
  const Dispatcher &dispatcher = fake.program.dispatcher();

  size_t before = allocations;
  call.workspace.bytes =
      dispatcher.workspaceBytes(dispatcher.bindSizes(call.tensors));
  fake.program.launch(call.tensors, call.workspace);
  EXPECT_EQ(allocations, before);
  EXPECT_GT(before, 0U);
  EXPECT_EQ(launches, 2);
}
