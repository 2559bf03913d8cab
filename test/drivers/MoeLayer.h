//===- MoeLayer.h - A small MoE layer, as a server would hold it ----------===//

#ifndef KERNELGEN_TEST_DRIVERS_MOELAYER_H
#define KERNELGEN_TEST_DRIVERS_MOELAYER_H

#include "MockHip.h"

#include "e2e/Harness.h"
#include "kernelgen/kernelgen.h"

#include <list>

namespace kernelgen {

using OpenBundle = std::unique_ptr<KgBundle, void (*)(KgBundle *)>;
using Ids = std::vector<int32_t>;

/// Starts the mock afresh, and builds the layer's bundle when asked.
class HipTest : public testing::Test {
protected:
  HipTest() { mock::resetHip(); }

  void build(const std::string &flags = "--arch gfx942");
  /// Null if that fails.
  OpenBundle open(int device = 0);
  /// The layer's output, from the emulator with no driver between.
  std::vector<uint16_t> expectedFor(const Ids &ids) const;

  Scratch scratch;
  std::filesystem::path folder = scratch / "out";
  /// Of the latest `open`.
  KgStatus status = KG_OK;
};

/// The tensors of one call, and exactly its workspace, in a GPU's memory.
class MoeLayer {
public:
  static constexpr int64_t hidden = 64, inter = 32, experts = 8, topK = 2;

  MoeLayer(const KgBundle *bundle, int ordinal, const Ids &ids);

  /// Sets the ids, and poisons the output.
  void route(const Ids &ids);
  KgStatus launch(void *stream = nullptr) const;
  /// Waits for the GPU.
  std::vector<uint16_t> output();

  KgTensor &tensor(std::string_view name);

  std::vector<KgTensor> tensors;
  void *workspace = nullptr;
  size_t workspaceBytes = 0;

private:
  const KgBundle *bundle;
  std::unique_ptr<Device> device;
  std::list<std::vector<int64_t>> shapes;
  std::map<std::string, DeviceBuffer> buffers;
};

} // namespace kernelgen

#endif // KERNELGEN_TEST_DRIVERS_MOELAYER_H
