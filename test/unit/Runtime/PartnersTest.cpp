//===- PartnersTest.cpp - Tensors that depend on others -------------------===//

#include "Helpers/FakeDevice.h"
#include "kernelgen/Runtime/Invocation.h"

using namespace kernelgen;

namespace {

/// `ids` comes unless `logits` does, and `bias` comes with it.
Manifest routedManifest() {
  Manifest manifest{"test"};
  Launch launch{"route", {1, 1, 1}};
  for (const char *name : {"ids", "logits", "bias"}) {
    manifest.tensors.push_back(
        makeTensor(name, TensorRole::Input, DataType::F32, {"m"}));
    launch.arguments.push_back({Argument::Kind::Tensor, name});
  }
  manifest.tensors[0].unless = manifest.tensors[2].with = "logits";
  manifest.tensors[1].optional = manifest.tensors[2].optional = true;
  manifest.targets = {makeTarget(
      {{"m", 8}}, {{"all", 1, "", 0, {{"first", 4}, {"ids", 32}}, {launch}}})};
  return manifest;
}

class Partners : public testing::Test {
protected:
  /// Returns what the kernel got for `ids`.
  DeviceAddress launch(std::array<bool, 3> given) {
    std::array<int64_t, 1> shape{8};
    std::array<std::optional<TensorRef>, 3> tensors;
    for (size_t index = 0; index < given.size(); ++index)
      if (given[index])
        tensors[index] = {DataType::F32, shape, 0x100 * (index + 1)};
    DeviceAddress ids = 0;
    fake.device.onLaunch = [&](auto &, auto &,
                               std::span<const std::byte> arguments) {
      ids = argumentAt<DeviceAddress>(arguments, 0);
    };
    fake.program.launch(tensors, {0x1000, 512});
    return ids;
  }

  FakeProgram fake{routedManifest()};
};

TEST_F(Partners, ARegionStandsInForWhatIsNotGiven) {
  EXPECT_EQ(launch({true, false, false}), 0x100U);
  EXPECT_EQ(launch({false, true, true}), 0x1100U);
}

TEST_F(Partners, AnyOtherMixIsRefusedByName) {
  EXPECT_REFUSED(launch({true, true, true}), "both 'ids' and 'logits'");
  EXPECT_REFUSED(launch({false, false, false}), "neither 'ids' nor 'logits'");
  EXPECT_REFUSED(launch({false, true, false}), "'logits' without 'bias'");
  EXPECT_REFUSED(launch({true, false, true}), "'bias' without 'logits'");
}

} // namespace
