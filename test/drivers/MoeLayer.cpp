//===- MoeLayer.cpp - A small MoE layer, as a server would hold it --------===//

#include "MoeLayer.h"

#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Runtime/Gpu.h"
#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Math.h"

#include <random>

namespace kernelgen {
namespace {

void writeInputs(const std::function<DeviceBuffer &(const char *)> &buffer,
                 const Ids &ids) {
  std::minstd_rand random;
  for (const char *name : {"x", "w1", "w2"}) {
    std::vector<uint16_t> values(buffer(name).bytes() / 2);
    for (uint16_t &value : values)
      value = floatToBf16(random() % 33 / 16.0F - 1);
    buffer(name).write(std::as_bytes(std::span(values)));
  }
  std::vector<float> weights(ids.size(), 0.5);
  buffer("topk_weights").write(std::as_bytes(std::span(weights)));
  buffer("topk_ids").write(std::as_bytes(std::span(ids)));
}

} // namespace

void HipTest::build(const std::string &flags) {
  Outcome outcome =
      shell(scratch,
            strCat("kernel-gen moe -o out --hidden ", MoeLayer::hidden,
                   " --inter ", MoeLayer::inter, " --experts ",
                   MoeLayer::experts, " --topk ", MoeLayer::topK, ' ', flags));
  if (outcome.status != 0)
    internalError(outcome.err);
}

OpenBundle HipTest::open(int device) {
  KgBundle *bundle = nullptr;
  status = kgOpen(folder.c_str(), KG_HIP, device, &bundle);
  return {bundle, kgClose};
}

std::vector<uint16_t> HipTest::expectedFor(const Ids &ids) const {
  Bundle bundle = Bundle::open(folder);
  std::unique_ptr<Device> emulator = createEmulator();
  Program program(bundle, bundle.target("gfx942"), *emulator);
  Invocation call(program, program.dispatcher().bindSizes(
                               {{"tokens", std::ssize(ids) / MoeLayer::topK}}));
  writeInputs(std::bind_front(&Invocation::buffer, &call), ids);
  call.run();
  return call.buffer("out").readAll<uint16_t>();
}

MoeLayer::MoeLayer(const KgBundle *bundle, int ordinal, const Ids &ids)
    : bundle(bundle), device(openGpu(GpuApi::Hip, ordinal)) {
  auto allocate = [&](const char *name, int64_t bytes) {
    auto added = buffers.try_emplace(name, *device, name, bytes).first;
    return reinterpret_cast<void *>(added->second.address());
  };
  auto add = [&](const char *name, KgType type, std::vector<int64_t> extents) {
    const auto &shape = shapes.emplace_back(std::move(extents));
    tensors.push_back(
        {name, allocate(name, *arrayBytes(shape, type == KG_BF16 ? 2 : 4)),
         type, static_cast<int32_t>(shape.size()), shape.data()});
  };
  int64_t tokens = std::ssize(ids) / topK;
  add("out", KG_BF16, {tokens, hidden});
  add("topk_ids", KG_I32, {tokens, topK});
  add("topk_weights", KG_F32, {tokens, topK});
  add("x", KG_BF16, {tokens, hidden});
  add("w1", KG_BF16, {experts, 2 * inter, hidden});
  add("w2", KG_BF16, {experts, hidden, inter});
  if (kgWorkspaceSize(bundle, tensors.data(), tensors.size(),
                      &workspaceBytes) != KG_OK)
    internalError(kgLastError());
  workspace = allocate("workspace", workspaceBytes);
  buffers.at("workspace").poison();
  buffers.at("out").poison();
  writeInputs([&](const char *name) -> auto & { return buffers.at(name); },
              ids);
}

void MoeLayer::route(const Ids &ids) {
  buffers.at("topk_ids").write(std::as_bytes(std::span(ids)));
  buffers.at("out").poison();
}

KgStatus MoeLayer::launch(void *stream) const {
  return kgLaunch(bundle, tensors.data(), tensors.size(), workspace,
                  workspaceBytes, stream);
}

std::vector<uint16_t> MoeLayer::output() {
  device->synchronize();
  return buffers.at("out").readAll<uint16_t>();
}

KgTensor &MoeLayer::tensor(std::string_view name) {
  return *std::ranges::find(tensors, name, &KgTensor::name);
}

} // namespace kernelgen
