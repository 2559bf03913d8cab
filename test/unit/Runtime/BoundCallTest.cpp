//===- BoundCallTest.cpp - Launching one call at other addresses ----------===//

#include "SampleManifest.h"

#include <cstring>

using namespace kernelgen;

namespace {

/// It keeps all that it is given, maps included.
struct RecordingDevice : FakeDevice {
  using Launched = std::tuple<std::string, std::array<uint32_t, 3>, Stream,
                              std::vector<std::byte>>;

  RecordingDevice() {
    onLaunch = [this](const std::string &kernel, const LaunchShape &shape,
                      std::span<const std::byte> arguments) {
      launched.emplace_back(kernel, shape.grid, shape.stream,
                            std::vector(arguments.begin(), arguments.end()));
    };
  }

  TensorMap::Encoded encode(const TensorMap &map,
                            std::string_view) const override {
    std::array facts{map.address, map.extents[1], map.strides[0]};
    TensorMap::Encoded encoded;
    std::memcpy(encoded.bytes.data(), facts.data(), sizeof facts);
    return encoded;
  }

  std::vector<Launched> launched;
};

TEST(BoundCall, LaunchesWhatAWholeCallWould) {
  Manifest manifest = sampleManifest();
  TensorMapSpec map{2, {8, Expr::named("m")}, {16}, {8, 8}};
  auto &arguments = manifest.targets[0].plans[0].launches[1].arguments;
  arguments.push_back({Argument::Kind::Tensor, "a", 0, map});
  arguments.push_back({Argument::Kind::Workspace, "parts", 0, map});
  FakeProgram fake(manifest);
  RecordingDevice device;
  Program program(fake.bundle, fake.bundle.target("gfx942"), device);

  for (int64_t m : {0, 9, 17}) {
    for (bool hasBias : {false, true}) {
      SampleCall call(m);
      if (!hasBias)
        call.tensors[1].reset();
      BoundCall bound = program.bind(call.tensors);
      EXPECT_EQ(bound.workspaceBytes(), m <= 16 ? 256 + m * 100 : m * 10);
      EXPECT_THAT(device.launched, testing::IsEmpty());

      call.tensors[0]->address += 0x5010;
      call.tensors[2]->address += 0x70000;
      program.launch(call.tensors, call.workspace, nullptr, &call);
      auto expected = std::exchange(device.launched, {});
      ASSERT_THAT(expected, testing::Not(testing::IsEmpty()));
      CallAddresses moved = addressesOf(call.tensors, call.workspace.address);
      ASSERT_TRUE(bound.accepts(moved));
      bound.launch(moved, &call);
      EXPECT_EQ(std::exchange(device.launched, {}), expected);
    }
  }
}

TEST(BoundCall, AcceptsNoAddressThatAWholeCallRefuses) {
  FakeProgram fake(sampleManifest());
  SampleCall call(9);
  BoundCall bound = fake.program.bind(call.tensors);
  CallAddresses first = addressesOf(call.tensors);
  auto acceptsAt = [&](size_t slot, DeviceAddress address) {
    CallAddresses addresses = first;
    addresses[slot] = address;
    return bound.accepts(addresses);
  };
  EXPECT_FALSE(acceptsAt(0, 0));
  EXPECT_FALSE(acceptsAt(0, first[0] + 8));
  EXPECT_TRUE(acceptsAt(1, first[0]));
  // `a` and `out` have 144 bytes each.
  EXPECT_TRUE(acceptsAt(2, first[0] - 144));
  EXPECT_FALSE(acceptsAt(2, first[0] - 128));
  EXPECT_FALSE(acceptsAt(2, first[0]));
  EXPECT_FALSE(acceptsAt(2, first[0] + 128));
  EXPECT_TRUE(acceptsAt(2, first[0] + 144));
}

} // namespace
