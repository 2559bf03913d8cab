//===- CAPI.cpp - kernelgen.h, over the runtime ---------------------------===//

#include "kernelgen/kernelgen.h"

#include "kernelgen/Runtime/Gpu.h"
#include "kernelgen/Runtime/Program.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

using namespace kernelgen;

struct KgBundle {
  KgBundle(const char *folder, GpuApi api, int ordinal)
      : bundle(Bundle::open(folder)),
        target(findTargetForGpu(bundle.manifest().targets, api, ordinal)),
        device(openGpu(api, ordinal)), program(bundle, target, *device) {}

  Bundle bundle;
  const TargetSpec &target;
  std::unique_ptr<Device> device;
  Program program;
};

namespace {

/// Of a fixed size, so that reporting a failure cannot fail.
thread_local std::array<char, 2048> lastError;

KgStatus report(KgStatus status, std::string_view message) noexcept {
  lastError[message.copy(lastError.data(), lastError.size() - 1)] = '\0';
  return status;
}

template <typename Action>
KgStatus guard(Action action) noexcept {
  try {
    action();
    return KG_OK;
  } catch (const Error &error) {
    return report(error.kind() == ErrorKind::BadInput ? KG_BAD_INPUT
                                                      : KG_FAILED,
                  error.what());
  } catch (const std::exception &error) {
    return report(KG_FAILED, error.what());
  }
}

template <typename Value>
Value *required(Value *pointer, const char *name) {
  if (!pointer)
    badInput("'", name, "' is null");
  return pointer;
}

DataType typeOf(const KgTensor &tensor) {
  switch (tensor.type) {
  case KG_BF16:
    return DataType::BF16;
  case KG_FP16:
    return DataType::F16;
  case KG_F32:
    return DataType::F32;
  case KG_I8:
    return DataType::I8;
  case KG_U8:
    return DataType::U8;
  case KG_I32:
    return DataType::I32;
  case KG_I64:
    return DataType::I64;
  case KG_F8E4M3:
    return DataType::F8E4M3;
  case KG_F8E4M3FNUZ:
    return DataType::F8E4M3Fnuz;
  default:
    badInput("tensor ", quote(tensor.name), " has type ", tensor.type,
             "; it must be a KgType");
  }
}

TensorRef referTo(const KgTensor &tensor) {
  if (tensor.rank < 0 || tensor.rank > int32_t{maxRank} ||
      (tensor.rank > 0 && !tensor.shape))
    badInput("tensor ", quote(tensor.name), " has rank ", tensor.rank,
             "; it must have a shape of 0 to ", maxRank, " dimensions");
  size_t rank = tensor.rank;
  return {typeOf(tensor),
          {tensor.shape, rank},
          reinterpret_cast<DeviceAddress>(tensor.data),
          {tensor.strides, tensor.strides ? rank : 0},
          tensor.layout ? tensor.layout : ""};
}

/// The caller's tensors, put in the manifest's order.
class OrderedTensors {
public:
  OrderedTensors(const Dispatcher &dispatcher, const KgTensor *given,
                 size_t count)
      : specs(dispatcher.tensors()) {
    for (size_t index = 0; index < count; ++index) {
      const KgTensor &tensor = required(given, "tensors")[index];
      std::string_view name = required(tensor.name, "KgTensor.name");
      size_t slot = dispatcher.indexOf(name);
      if (slots[slot])
        badInput("tensor ", quote(name), " is given twice");
      slots[slot] = referTo(tensor);
    }
  }

  CallTensors list() const { return std::span(slots).first(specs.size()); }

private:
  std::span<const TensorSpec> specs;
  std::array<std::optional<TensorRef>, maxTensors> slots;
};

} // namespace

KgStatus kgOpen(const char *folder, int32_t api, int32_t device,
                KgBundle **bundle) {
  return guard([&] {
    *required(bundle, "bundle") = nullptr;
    if (api != KG_HIP && api != KG_CUDA)
      badInput("api is ", api, "; it must be KG_HIP or KG_CUDA");
    *bundle = new KgBundle(required(folder, "folder"),
                           api == KG_HIP ? GpuApi::Hip : GpuApi::Cuda, device);
  });
}

void kgClose(KgBundle *bundle) { delete bundle; }

KgStatus kgWorkspaceSize(const KgBundle *bundle, const KgTensor *tensors,
                         size_t count, size_t *bytes) {
  return guard([&] {
    const Dispatcher &dispatcher =
        required(bundle, "bundle")->program.dispatcher();
    *required(bytes, "bytes") = dispatcher.workspaceBytes(dispatcher.bindSizes(
        OrderedTensors(dispatcher, tensors, count).list()));
  });
}

KgStatus kgLaunch(const KgBundle *bundle, const KgTensor *tensors, size_t count,
                  void *workspace, size_t workspaceBytes, void *stream) {
  return kgLaunchWithScalars(bundle, tensors, count, nullptr, 0, workspace,
                             workspaceBytes, stream);
}

KgStatus kgLaunchWithScalars(const KgBundle *bundle, const KgTensor *tensors,
                             size_t count, const KgScalar *scalars,
                             size_t scalarCount, void *workspace,
                             size_t workspaceBytes, void *stream) {
  return guard([&] {
    const Program &program = required(bundle, "bundle")->program;
    CallScalars given;
    for (size_t index = 0; index < scalarCount; ++index) {
      auto [name, value] = required(scalars, "scalars")[index];
      program.dispatcher().give(given, required(name, "KgScalar.name"), value);
    }
    program.launch(OrderedTensors(program.dispatcher(), tensors, count).list(),
                   {reinterpret_cast<DeviceAddress>(workspace),
                    static_cast<int64_t>(workspaceBytes)},
                   nullptr, stream, given);
  });
}

KgStatus kgPackedSize(const KgBundle *bundle, const char *name, size_t *bytes) {
  return guard([&] {
    const Dispatcher &dispatcher =
        required(bundle, "bundle")->program.dispatcher();
    const Packing *packing =
        dispatcher.packingOf(dispatcher.indexOf(required(name, "name")));
    *required(bytes, "bytes") = packing ? packing->bytes : 0;
  });
}

KgStatus kgPack(const KgBundle *bundle, const KgTensor *plain, void *memory,
                size_t bytes, void *stream, KgTensor *packed) {
  return guard([&] {
    const Program &program = required(bundle, "bundle")->program;
    KgTensor tensor = *required(plain, "plain");
    KgTensor &result = *required(packed, "packed");
    size_t index =
        program.dispatcher().indexOf(required(tensor.name, "KgTensor.name"));
    program.pack(
        index, referTo(tensor),
        {reinterpret_cast<DeviceAddress>(memory), static_cast<int64_t>(bytes)},
        stream);
    tensor.data = memory;
    tensor.strides = nullptr;
    tensor.layout = program.dispatcher().layoutTag(index).c_str();
    result = tensor;
  });
}

const char *kgLastError() { return lastError.data(); }
