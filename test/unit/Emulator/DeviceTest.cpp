//===- DeviceTest.cpp - Memory and launches -------------------------------===//

#include "Harness.h"
#include "kernelgen/Support/File.h"

#include <gmock/gmock.h>

namespace kernelgen::test {
namespace {

using testing::HasSubstr;

template <typename Function>
std::string refusal(Function function) {
  return messageOf(ErrorKind::BadInput, function);
}

constexpr std::string_view kernels = R"(
#define KERNEL extern "C" [[clang::amdgpu_kernel, gnu::visibility("default")]]
KERNEL void copy(const int *from, int *to, long index) { *to = from[index]; }

// Each thread of a 2x3x4 grid of 5x4x3 blocks writes its own number.
KERNEL void number(unsigned *to) {
  unsigned group = __builtin_amdgcn_workgroup_id_x() +
      2 * (__builtin_amdgcn_workgroup_id_y() + 3 * __builtin_amdgcn_workgroup_id_z());
  unsigned thread = __builtin_amdgcn_workitem_id_x() + __builtin_amdgcn_workgroup_size_x() *
      (__builtin_amdgcn_workitem_id_y() + 4 * __builtin_amdgcn_workitem_id_z());
  to[60 * group + thread] = 60 * group + thread + __builtin_amdgcn_grid_size_z();
})";

TEST(Device, ThreadsKnowTheirPlace) {
  for (const char *arch : {"gfx942", "gfx1201", "gfx1250"}) {
    std::unique_ptr<Device> device = createEmulator();
    Words numbers(24 * 60);
    DeviceAddress to = device->allocate("to", 4 * numbers.size(), std::nullopt);
    device->loadKernel(asBytes(compileCpp(arch, kernels)), "number")
        ->launch({{2, 3, 4}, {5, 4, 3}}, std::as_bytes(std::span(&to, 1)));
    device->read(to, std::as_writable_bytes(std::span(numbers)));
    for (size_t i = 0; i < numbers.size(); ++i)
      ASSERT_EQ(numbers[i], i + 12) << arch;
  }
}

TEST(Device, TensorsAreSparseAndMayPassFourGiB) {
  std::unique_ptr<Device> device = createEmulator();
  uint64_t bytes = uint64_t{64} << 30;
  std::array<uint64_t, 3> arguments = {
      device->allocate("huge", bytes, std::nullopt),
      device->allocate("to", 4, std::nullopt), bytes / 4 - 1};
  device->fill(arguments[0] + bytes - 4, std::byte{7}, 4);
  auto kernel =
      device->loadKernel(asBytes(compileCpp("gfx942", kernels)), "copy");
  auto launch = [&] {
    kernel->launch({}, std::as_bytes(std::span(arguments)));
  };
  launch();
  uint32_t copied = 0;
  device->read(arguments[1], std::as_writable_bytes(std::span(&copied, 1)));
  EXPECT_EQ(copied, 0x07070707);

  device->free(arguments[0]);
  EXPECT_THAT(messageOf(ErrorKind::CheckFailed, launch), HasSubstr("outside"));
}

TEST(Device, RefusesBadAddresses) {
  std::unique_ptr<Device> device = createEmulator();
  device->allocate("a", 100, 0x10000);
  EXPECT_EQ(device->allocate("b", 0, 0x10064), 0x10064);
  EXPECT_THAT(refusal([&] { device->allocate("c", 2, 0xFFFF); }),
              HasSubstr("overlaps 'a'"));
  for (DeviceAddress place : {DeviceAddress{0}, UINT64_MAX - 1})
    EXPECT_THAT(refusal([&] { device->allocate("c", 8, place); }),
                HasSubstr("tensors lie from"));
  EXPECT_THAT(refusal([&] { device->fill(0x10000, {}, 101); }),
              HasSubstr("no tensor holds"));
  EXPECT_THAT(refusal([&] { device->free(0x10001); }), HasSubstr("0x10001"));
}

TEST(Device, RefusesBadLaunches) {
  std::unique_ptr<Device> device = createEmulator();
  auto kernel =
      device->loadKernel(asBytes(compileCpp("gfx1201", kernels)), "copy");
  auto launch = [&](LaunchShape shape, size_t argumentBytes = 24) {
    return refusal(
        [&] { kernel->launch(shape, std::vector<std::byte>(argumentBytes)); });
  };
  EXPECT_THAT(launch({.block = {32, 33, 1}}), HasSubstr("from 1 to 1024"));
  EXPECT_THAT(launch({.grid = {1, 0, 1}}), HasSubstr("grid of 1,0,1"));
  EXPECT_THAT(launch({.grid = {1, 65536, 1}}), HasSubstr("65535"));
  EXPECT_THAT(launch({.dynamicLdsBytes = 65537}), HasSubstr("allows 65536"));
  EXPECT_THAT(launch({}, 16), HasSubstr("takes 24 bytes"));
  EXPECT_THAT(launch({}, 32), HasSubstr("takes 24 bytes"));
}

} // namespace
} // namespace kernelgen::test
