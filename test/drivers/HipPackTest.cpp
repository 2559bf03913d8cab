//===- HipPackTest.cpp - Packing through the C API, on the mock HIP -------===//

#include "MoeLayer.h"

#include "kernelgen/Runtime/Gpu.h"

using namespace kernelgen;
using testing::Each;
using testing::HasSubstr;

namespace {

class HipPack : public HipTest {
protected:
  OpenBundle compile(std::string_view from = "spaced",
                     std::string_view to = "spaced") {
    scratch.write(
        "k.mlir",
        replaced(readFile(sourceFile("test/e2e/packing.mlir"), 1 << 16), from,
                 to));
    EXPECT_EQ(shell(scratch, "kernel-gen compile k.mlir -o out").err, "");
    return open();
  }

  DeviceBuffer &allocate(int64_t bytes) {
    return buffers.emplace_back(*device, "buffer", bytes);
  }

  static void *pointerTo(const DeviceBuffer &buffer) {
    return reinterpret_cast<void *>(buffer.address());
  }

  KgTensor filled(const char *name, int64_t rows, float value) {
    std::vector<float> values(rows * 64, value);
    allocate(rows * 256).write(std::as_bytes(std::span(values)));
    return {name, pointerTo(buffers.back()), KG_F32, 2,
            shapes.emplace_back(std::array<int64_t, 2>{rows, 64}).data()};
  }

  KgTensor pack(const KgBundle *by, KgTensor tensor) {
    size_t bytes = 0;
    EXPECT_EQ(kgPackedSize(by, tensor.name, &bytes), KG_OK);
    EXPECT_EQ(kgPack(by, &tensor, pointerTo(allocate(bytes)), bytes, nullptr,
                     &tensor),
              KG_OK)
        << kgLastError();
    return tensor;
  }

  /// Returns the message of a refusal, or nothing.
  std::string launch(int64_t rows, const KgTensor &weights,
                     const KgTensor &bias) {
    std::array tensors{weights, bias, filled("x", rows, 2),
                       filled("out", rows, 0)};
    if (kgLaunch(bundle.get(), tensors.data(), tensors.size(), nullptr, 0,
                 nullptr) == KG_BAD_INPUT)
      return kgLastError();
    device->synchronize();
    EXPECT_THAT(buffers.back().readAll<float>(), Each(2 * 3 + 5));
    return "";
  }

  std::unique_ptr<Device> device = openGpu(GpuApi::Hip, 0);
  std::list<DeviceBuffer> buffers;
  std::list<std::array<int64_t, 2>> shapes;
  OpenBundle bundle = compile();
  KgTensor w = filled("w", 4, 3), b = filled("b", 1, 5);
};

TEST_F(HipPack, AMixUpIsAnErrorThatNamesBothSides) {
  KgTensor packedW = pack(bundle.get(), w), packedB = pack(bundle.get(), b);
  EXPECT_EQ(launch(2, packedW, packedB), "");
  EXPECT_EQ(launch(2, w, b), "");
  EXPECT_THAT(launch(2, packedW, b),
              HasSubstr("'w' is packed but 'b' is plain"));
  EXPECT_THAT(launch(3, packedW, packedB), HasSubstr("must be plain"));

  OpenBundle other = compile("%packed[%far]", "%packed[%twice]");
  KgTensor foreign = pack(other.get(), w);
  std::string message = launch(2, foreign, packedB);
  EXPECT_THAT(message, HasSubstr(foreign.layout));
  EXPECT_THAT(message, HasSubstr(packedW.layout));
}

TEST_F(HipPack, RefusesBadArguments) {
  size_t bytes = 1;
  EXPECT_EQ(kgPackedSize(bundle.get(), "x", &bytes), KG_OK);
  EXPECT_EQ(bytes, 0U);
  EXPECT_EQ(kgPackedSize(bundle.get(), "y", &bytes), KG_BAD_INPUT);
  auto refusal = [&](KgTensor tensor, void *memory, size_t size) {
    EXPECT_EQ(kgPack(bundle.get(), &tensor, memory, size, nullptr, &tensor),
              KG_BAD_INPUT);
    return kgLastError();
  };
  auto *memory = static_cast<char *>(pointerTo(allocate(4096)));
  EXPECT_THAT(refusal(w, memory, 2047), HasSubstr("must have 2048"));
  EXPECT_THAT(refusal(w, memory + 4, 2048), HasSubstr("aligned to 16"));
  EXPECT_THAT(refusal(w, w.data, 2048), HasSubstr("overlaps 'w'"));
  EXPECT_THAT(refusal(filled("w", 3, 0), memory, 2048), HasSubstr("[4, 64]"));
  EXPECT_THAT(refusal(filled("x", 1, 0), memory, 2048),
              HasSubstr("does not pack 'x'"));
  EXPECT_THAT(refusal(pack(bundle.get(), w), memory, 2048),
              HasSubstr("already"));
}

} // namespace
