//===- Program.cpp - Checking and launching a call ------------------------===//

#include "kernelgen/Runtime/Program.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace kernelgen {
namespace {

template <typename Named>
size_t indexOf(std::span<const Named> items, const std::string &name) {
  return std::ranges::find(items, name, &Named::name) - items.begin();
}

/// A tensor or the workspace.
struct Buffer {
  std::string_view name;
  DeviceAddress address = 0;
  uint64_t bytes = 0;
  uint64_t alignment = 1;
  bool written = false;
  /// The input that this output is, element for element; or empty.
  std::string_view replaces;
  /// Of a tensor with strides.
  const TensorSpec *spec = nullptr;
  const TensorRef *tensor = nullptr;
};

Buffer bufferOf(const Dispatcher &dispatcher, size_t index,
                const std::optional<TensorRef> &tensor) {
  const TensorSpec &spec = dispatcher.tensors()[index];
  if (!tensor) {
    if (!spec.optional && spec.unless.empty())
      badInput("tensor '", spec.name, "' is missing");
    return {};
  }
  if (!tensor->layout.empty())
    return {spec.name, tensor->address,
            static_cast<uint64_t>(dispatcher.packingOf(index)->bytes),
            maxAlignment};
  return {spec.name,
          tensor->address,
          static_cast<uint64_t>(footprintOf(spec, *tensor).bytes),
          std::max<uint64_t>(spec.alignment, bytesOf(spec.type)),
          spec.role != TensorRole::Input,
          {},
          spec.strided ? &spec : nullptr,
          &*tensor};
}

bool overlap(const Buffer &a, const Buffer &b) {
  if (a.address - b.address >= b.bytes && b.address - a.address >= a.bytes)
    return false;
  return !a.spec || !b.spec ||
         !areInterleaved(*a.spec, *a.tensor, *b.spec, *b.tensor);
}

bool isInPlace(const Dispatcher &dispatcher, size_t index,
               CallTensors tensors) {
  const TensorSpec &spec = dispatcher.tensors()[index];
  if (spec.inPlaceOf.empty())
    return false;
  const auto &output = tensors[index];
  const auto &input = tensors[dispatcher.indexOf(spec.inPlaceOf)];
  return output && input && output->address == input->address &&
         output->type == input->type &&
         std::ranges::equal(output->shape, input->shape) &&
         footprintOf(spec, *output).strides ==
             footprintOf(spec, *input).strides;
}

/// Refuses a buffer that is misaligned, or that clashes with an earlier one.
class BufferChecker {
public:
  void add(const Buffer &buffer) {
    if (buffer.bytes == 0)
      return;
    if (buffer.address == 0 || buffer.address % buffer.alignment != 0)
      badInput("'", buffer.name, "' is at 0x", std::hex, buffer.address,
               std::dec, "; it must be aligned to ", buffer.alignment,
               " bytes, and not null");
    for (const Buffer &other : std::span(buffers).first(count))
      if ((buffer.written || other.written) && buffer.replaces != other.name &&
          other.replaces != buffer.name && overlap(buffer, other))
        badInput("'", buffer.name, "' overlaps '", other.name,
                 "'; only inputs may share memory");
    buffers.at(count++) = buffer;
  }

  /// Adds the tensor of that index in a call.
  Buffer add(const Dispatcher &dispatcher, size_t index, CallTensors tensors) {
    Buffer buffer = bufferOf(dispatcher, index, tensors[index]);
    if (isInPlace(dispatcher, index, tensors))
      buffer.replaces = dispatcher.tensors()[index].inPlaceOf;
    add(buffer);
    return buffer;
  }

private:
  std::array<Buffer, maxTensors + 1> buffers;
  size_t count = 0;
};

/// A launch with every expression evaluated. It is skipped if `empty`.
struct ReadyLaunch {
  size_t kernel = 0;
  bool empty = false;
  LaunchShape shape;
  size_t argumentBytes = 0;
  /// Left unset beyond `argumentBytes`: clearing it would double a call's cost.
  ArgumentBuffer arguments;

  /// Returns where the next argument goes.
  size_t reserve(size_t bytes) {
    size_t offset = roundUp(argumentBytes, parameterAlignment(bytes));
    std::memset(&arguments.at(argumentBytes), 0, offset - argumentBytes);
    argumentBytes = offset + bytes;
    return offset;
  }

  template <typename Value>
  void push(const Value &value) {
    std::memcpy(&arguments.at(reserve(sizeof value)), &value, sizeof value);
  }
};

size_t bytesOf(const Argument &argument) {
  if (argument.map)
    return sizeof(TensorMap::Encoded);
  using enum Argument::Kind;
  return argument.kind == I32 || argument.kind == Scalar ? 4 : 8;
}

/// Everything that the launches of one call share.
struct Call {
  const Dispatcher &dispatcher;
  const Device &device;
  const DeviceLimits &limits;
  std::span<const WorkspaceRegion> regions;
  const CallSizes &sizes;
  CallTensors tensors;
  /// A packing's workspace is the memory that it fills.
  CallAddresses addresses;
  WorkspaceLayout layout;
  Stream stream;
  CallScalars scalars;
  /// Unless null, pointers are listed here and left unwritten.
  std::vector<PointerArgument> *deferred = nullptr;

  void prepare(const Launch &launch, ReadyLaunch &ready) const {
    ready.kernel =
        indexOf<KernelSpec>(dispatcher.target().kernels, launch.kernel);
    const KernelSpec &kernel = dispatcher.target().kernels[ready.kernel];
    ready.shape.block[0] = kernel.threads;
    ready.shape.dynamicLdsBytes = kernel.dynamicSharedBytes;
    ready.shape.stream = stream;
    std::array<int64_t, 3> grid{};
    for (size_t axis = 0; axis < grid.size(); ++axis)
      grid[axis] = launch.grid[axis].evaluate(sizes.list());
    ready.empty = std::ranges::min(grid) == 0;
    if (ready.empty)
      return;

    for (size_t axis = 0; axis < grid.size(); ++axis) {
      int64_t most = std::min(limits.grid[axis], limits.threadsAlongAxis /
                                                     ready.shape.block[axis]);
      if (grid[axis] < 0 || grid[axis] > most)
        badInput("with ", sizes.str(), ", the grid of ", launch.kernel, " is ",
                 formatShape(grid), "; the device allows up to ", most,
                 " workgroups along ", "xyz"[axis]);
      ready.shape.grid[axis] = grid[axis];
    }
    for (const Argument &argument : launch.arguments)
      pack(argument, launch, ready);
  }

  PointerArgument locate(const Argument &argument) const {
    if (argument.kind == Argument::Kind::Packed)
      return {workspaceSlot};
    if (argument.kind == Argument::Kind::Tensor) {
      size_t index = dispatcher.indexOf(argument.name);
      if (tensors[index])
        return {index};
      if (dispatcher.tensors()[index].unless.empty())
        return {};
    }
    size_t region = indexOf(regions, argument.name);
    if (region == regions.size())
      return {};
    return {workspaceSlot, layout.offsets[region]};
  }

  /// A map with an extent of 0 is one of null.
  void addMap(const TensorMapSpec &spec, PointerArgument &pointer) const {
    TensorMap &map = pointer.map.emplace(
        TensorMap{0, static_cast<uint32_t>(spec.elementBytes),
                  static_cast<uint32_t>(spec.swizzleBytes),
                  static_cast<uint32_t>(spec.extents.size())});
    for (size_t axis = 0; axis < map.rank && pointer.slot; ++axis) {
      map.extents[axis] = spec.extents[axis].evaluate(sizes.list());
      map.box[axis] = spec.box[axis];
      if (axis > 0)
        map.strides[axis - 1] = spec.strides[axis - 1].evaluate(sizes.list());
      if (map.extents[axis] == 0)
        pointer.slot.reset();
    }
  }

  void packPointer(const Argument &argument, ReadyLaunch &ready) const {
    PointerArgument pointer = locate(argument);
    pointer.name = argument.name;
    pointer.position = ready.reserve(bytesOf(argument));
    if (argument.map)
      addMap(*argument.map, pointer);
    if (deferred)
      deferred->push_back(pointer);
    else
      pointer.write(device, addresses, ready.arguments);
  }

  void pack(const Argument &argument, const Launch &launch,
            ReadyLaunch &ready) const {
    switch (argument.kind) {
    case Argument::Kind::Tensor:
    case Argument::Kind::Workspace:
    case Argument::Kind::Packed:
      return packPointer(argument, ready);
    case Argument::Kind::Scalar:
      return ready.push(dispatcher.valueOf(argument.name, scalars));
    case Argument::Kind::I64:
      return ready.push(argument.value.evaluate(sizes.list()));
    case Argument::Kind::I32: {
      int64_t value = argument.value.evaluate(sizes.list());
      if (!std::in_range<int32_t>(value))
        badInput("with ", sizes.str(), ", the argument '", argument.value.str(),
                 "' of ", launch.kernel, " is ", value,
                 "; it must fit in 32 bits");
      return ready.push(static_cast<int32_t>(value));
    }
    }
  }
};

void checkParameters(const Launch &launch, const DeviceKernel &kernel) {
  ParameterSizes passed;
  for (const Argument &argument : launch.arguments)
    passed.push_back(bytesOf(argument));
  if (std::optional taken = kernel.parameters(); taken && taken != passed)
    badInput("the code of ", launch.kernel, " takes arguments of [",
             commaList(*taken), "] bytes; the manifest passes [",
             commaList(passed), "]");
}

} // namespace

CallAddresses addressesOf(CallTensors tensors, DeviceAddress workspace) {
  CallAddresses addresses{};
  for (size_t index = 0; index < tensors.size(); ++index)
    if (const std::optional<TensorRef> &tensor = tensors[index])
      addresses[index] = tensor->address;
  addresses[workspaceSlot] = workspace;
  return addresses;
}

Program::Program(const Bundle &bundle, const TargetSpec &target, Device &device)
    : dispatch(bundle.manifest(), target, device.unitCount(target.arch)),
      owner(device), limits(device.limits()) {
  for (const KernelSpec &kernel : target.kernels)
    kernels.push_back(device.loadImage(bundle.image(kernel)));
  auto check = [&](const Launch &launch) {
    checkParameters(
        launch, *kernels[indexOf<KernelSpec>(target.kernels, launch.kernel)]);
  };
  for (const Plan &plan : target.plans)
    std::ranges::for_each(plan.launches, check);
  std::ranges::for_each(target.packings, check, &Packing::launch);
}

void Program::launch(CallTensors tensors, Workspace workspace,
                     const Plan *forced, Stream stream,
                     const CallScalars &scalars) const {
  CallSizes sizes = dispatch.bindSizes(tensors);
  const Plan &plan = forced ? *forced : dispatch.choosePlan(sizes);
  if (plan.packed != sizes.isPacked())
    badInput("plan '", plan.name, "' takes ", plan.packed ? "packed" : "plain",
             " weights");
  Call call{dispatch,
            owner,
            limits,
            plan.workspace,
            sizes,
            tensors,
            addressesOf(tensors, workspace.address),
            layOutWorkspace(plan, sizes),
            stream,
            scalars};
  if (!forced)
    dispatch.checkWorkspace(sizes, workspace.bytes);
  else if (workspace.bytes < call.layout.bytes)
    badInput("the workspace has ", workspace.bytes, " bytes; plan '", plan.name,
             "' needs ", call.layout.bytes);
  BufferChecker buffers;
  for (size_t index = 0; index < tensors.size(); ++index)
    buffers.add(dispatch, index, tensors);
  buffers.add({"workspace", workspace.address,
               static_cast<uint64_t>(workspace.bytes), workspaceAlignment,
               true});

  std::array<ReadyLaunch, maxLaunches> launches;
  for (size_t index = 0; index < plan.launches.size(); ++index)
    call.prepare(plan.launches[index], launches.at(index));
  for (const ReadyLaunch &ready :
       std::span(launches).first(plan.launches.size()))
    if (!ready.empty)
      kernels[ready.kernel]->launch(
          ready.shape, std::span(ready.arguments).first(ready.argumentBytes));
}

BoundCall Program::bind(CallTensors tensors, const CallScalars &scalars) const {
  CallSizes sizes = dispatch.bindSizes(tensors);
  const Plan &plan = dispatch.choosePlan(sizes);
  Call call{dispatch, owner,   limits, plan.workspace,
            sizes,    tensors, {},     layOutWorkspace(plan, sizes),
            nullptr,  scalars};
  BoundCall bound;
  bound.device = &owner;
  bound.workspace = call.layout.bytes;
  BufferChecker buffers;
  for (size_t index = 0; index < tensors.size(); ++index)
    if (Buffer added = buffers.add(dispatch, index, tensors); added.bytes != 0)
      bound.extents.push_back(
          {index, added.address, added.bytes, added.written});

  for (const Launch &launch : plan.launches) {
    std::vector<PointerArgument> pointers;
    pointers.reserve(launch.arguments.size());
    call.deferred = &pointers;
    ReadyLaunch ready;
    call.prepare(launch, ready);
    auto arguments = std::span(ready.arguments).first(ready.argumentBytes);
    if (!ready.empty)
      bound.steps.push_back({kernels[ready.kernel].get(),
                             ready.shape,
                             {arguments.begin(), arguments.end()},
                             std::move(pointers)});
  }
  return bound;
}

TensorRef Program::pack(size_t tensor, const TensorRef &plain, Workspace memory,
                        Stream stream, std::optional<int64_t> slice) const {
  const std::string &name = dispatch.tensors()[tensor].name;
  const Packing *packing = dispatch.packingOf(tensor);
  if (!packing)
    badInput("on ", dispatch.target().arch, " this bundle does not pack '",
             name, "'");
  if (!plain.layout.empty())
    badInput("tensor '", name, "' already has the layout ", quote(plain.layout),
             "; it must be plain");
  CallSizes strides = dispatch.checkConstant(tensor, plain);
  if (memory.bytes < packing->bytes)
    badInput("the memory for the packed '", name, "' has ", memory.bytes,
             " bytes; it must have ", packing->bytes);
  TensorRef packed{
      plain.type, plain.shape, memory.address, {}, dispatch.layoutTag(tensor)};
  BufferChecker buffers;
  buffers.add(bufferOf(dispatch, tensor, plain));
  buffers.add({"memory", memory.address, static_cast<uint64_t>(packing->bytes),
               maxAlignment, true});

  std::array<std::optional<TensorRef>, maxTensors> tensors;
  TensorRef &from = tensors[tensor].emplace(plain);
  from.address += footprintOf(dispatch.tensors()[tensor], plain).strides[0] *
                  bytesOf(plain.type) * slice.value_or(0);
  memory.address += packing->bytes / packing->slices * slice.value_or(0);
  ReadyLaunch ready;
  Call{dispatch,
       owner,
       limits,
       {},
       strides,
       tensors,
       addressesOf(tensors, memory.address),
       {},
       stream}
      .prepare(packing->launch, ready);
  if (slice && packing->slices > 1)
    ready.shape.grid[2] = 1;
  if (!ready.empty)
    kernels[ready.kernel]->launch(
        ready.shape, std::span(ready.arguments).first(ready.argumentBytes));
  return packed;
}

} // namespace kernelgen
