//===- LoadedProgram.cpp - What Python knows as a Program -----------------===//

#include "LoadedProgram.h"

#include "Mirror.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

#include <nanobind/stl/string_view.h>

namespace kernelgen::python {
namespace {

/// The arrays and scalars of one call, put in the manifest's order. None is an
/// absent one.
class CallArrays {
public:
  CallArrays(const Dispatcher &dispatcher, const nb::dict &given, Place place)
      : dispatcher(dispatcher), place(place) {
    for (auto [key, value] : given) {
      std::string_view name;
      if (!nb::try_cast(key, name))
        throw nb::type_error("the keys of 'tensors' must be strings");
      if (nb::isinstance<nb::float_>(value) ||
          nb::isinstance<nb::int_>(value)) {
        dispatcher.give(scalars, name, nb::cast<double>(value));
        continue;
      }
      size_t index = dispatcher.indexOf(name);
      if (nb::isinstance<Packed>(value))
        addPacked(index, nb::borrow(value));
      else if (!value.is_none())
        addPlain(index, value);
    }
  }
  CallArrays(const CallArrays &) = delete;
  CallArrays &operator=(const CallArrays &) = delete;

  CallTensors list() const {
    return std::span(tensors).first(dispatcher.tensors().size());
  }
  const CallScalars &numbers() const { return scalars; }

private:
  void addPlain(size_t index, nb::handle value) {
    const TensorSpec &spec = dispatcher.tensors()[index];
    bool written = spec.role != TensorRole::Input;
    tensors[index] =
        arrays[index].emplace(value, spec.name, place, written).asTensor(spec);
  }

  void addPacked(size_t index, nb::object value) {
    const TensorSpec &spec = dispatcher.tensors()[index];
    const Packed &packed = nb::cast<const Packed &>(value);
    packedOwners[index] = std::move(value);
    Workspace memory = arrays[index]
                           .emplace(packed.memory, spec.name, place, false)
                           .asMemory(spec.name);
    if (packed.layout == dispatcher.layoutTag(index) &&
        memory.bytes < dispatcher.packingOf(index)->bytes)
      badInput("the memory of the packed '", spec.name, "' has shrunk to ",
               memory.bytes, " bytes");
    tensors[index] =
        TensorRef{spec.type, packed.shape, memory.address, {}, packed.layout};
  }

  const Dispatcher &dispatcher;
  Place place;
  std::array<std::optional<Array>, maxTensors> arrays;
  std::array<nb::object, maxTensors> packedOwners;
  std::array<std::optional<TensorRef>, maxTensors> tensors;
  CallScalars scalars;
};

} // namespace

BoundLaunch::BoundLaunch(const LoadedProgram &program, CallTensors tensors,
                         const CallScalars &scalars, nb::callable allocate,
                         nb::callable stream)
    : program(program), call(program.program.bind(tensors, scalars)),
      described(tensors.size()), allocate(std::move(allocate)),
      stream(std::move(stream)) {
  for (size_t index = 0; index < tensors.size(); ++index)
    if (const std::optional<TensorRef> &tensor = tensors[index])
      described[index] = {{tensor->shape.begin(), tensor->shape.end()},
                          {tensor->strides.begin(), tensor->strides.end()},
                          std::string(tensor->layout)};
}

const Dispatcher &BoundLaunch::dispatcher() const {
  return program.dispatcher();
}

DeviceAddress BoundLaunch::addressOf(size_t tensor,
                                     const Packed &packed) const {
  const std::optional<Described> &bound = described[tensor];
  if (!bound || packed.layout != bound->layout || packed.shape != bound->shape)
    return 0;
  std::string_view name = dispatcher().tensors()[tensor].name;
  Workspace memory =
      Array(packed.memory, name, program.place, false).asMemory(name);
  return memory.bytes < dispatcher().packingOf(tensor)->bytes ? 0
                                                              : memory.address;
}

void BoundLaunch::launch(CallAddresses addresses) const {
  std::optional<Array> scratch;
  if (int64_t bytes = call.workspaceBytes()) {
    // An allocator may align less than kernels need.
    scratch.emplace(allocate(bytes + workspaceAlignment), "workspace",
                    program.place, /*written=*/true);
    addresses[workspaceSlot] =
        roundUp(scratch->asMemory("workspace").address, workspaceAlignment);
  }
  auto current = reinterpret_cast<Stream>(nb::cast<uintptr_t>(stream()));
  nb::gil_scoped_release released;
  if (program.isEmulator)
    emulate(addresses);
  else
    call.launch(addresses, current);
}

void BoundLaunch::emulate(const CallAddresses &addresses) const {
  std::vector<std::optional<TensorRef>> tensors(described.size());
  for (size_t index = 0; index < tensors.size(); ++index)
    if (const std::optional<Described> &tensor = described[index])
      tensors[index] = {dispatcher().tensors()[index].type, tensor->shape,
                        addresses[index], tensor->strides, tensor->layout};
  program.emulate(tensors, call.workspaceBytes(),
                  [&](CallTensors copies, Workspace workspace) {
                    call.launch(addressesOf(copies, workspace.address),
                                nullptr);
                  });
}

LoadedProgram::LoadedProgram(const Bundle &bundle, const TargetSpec &target,
                             std::unique_ptr<Device> device, Place place,
                             bool isEmulator)
    : place(place), isEmulator(isEmulator), device(std::move(device)),
      program(bundle, target, *this->device) {}

bool LoadedProgram::needsWorkspace() const {
  return !isEmulator &&
         std::ranges::any_of(dispatcher().target().plans, [](const Plan &plan) {
           return !plan.workspace.empty();
         });
}

int64_t LoadedProgram::workspaceSize(const nb::dict &tensors) const {
  CallSizes sizes =
      dispatcher().bindSizes(CallArrays(dispatcher(), tensors, place).list());
  return isEmulator ? 0 : dispatcher().workspaceBytes(sizes);
}

void LoadedProgram::launch(const nb::dict &tensors, nb::handle workspace,
                           uintptr_t stream) const {
  CallArrays call(dispatcher(), tensors, place);
  std::optional<Array> scratch;
  Workspace memory;
  if (!workspace.is_none())
    memory = scratch.emplace(workspace, "workspace", place, /*written=*/true)
                 .asMemory("workspace");

  nb::gil_scoped_release released;
  auto run = [&](CallTensors placed, Workspace scratch) {
    program.launch(placed, scratch, nullptr, reinterpret_cast<Stream>(stream),
                   call.numbers());
  };
  if (!isEmulator)
    return run(call.list(), memory);
  emulate(call.list(),
          dispatcher().workspaceBytes(dispatcher().bindSizes(call.list())),
          run);
}

BoundLaunch LoadedProgram::launchAndBind(const nb::dict &tensors,
                                         nb::callable allocate,
                                         nb::callable stream) const {
  CallArrays call(dispatcher(), tensors, place);
  BoundLaunch bound(*this, call.list(), call.numbers(), std::move(allocate),
                    std::move(stream));
  bound.launch(addressesOf(call.list()));
  return bound;
}

void LoadedProgram::emulate(
    CallTensors tensors, int64_t workspaceBytes,
    const std::function<void(CallTensors, Workspace)> &run) const {
  std::span<const TensorSpec> specs = dispatcher().tensors();
  std::vector<Mirror::Range> ranges;
  for (size_t index = 0; index < specs.size(); ++index)
    if (const std::optional<TensorRef> &tensor = tensors[index])
      ranges.push_back({specs[index].name, tensor->address,
                        tensor->layout.empty()
                            ? footprintOf(specs[index], *tensor).bytes
                            : dispatcher().packingOf(index)->bytes,
                        specs[index].role != TensorRole::Input});

  std::scoped_lock lock(emulatorInUse);
  Mirror mirror(*device, std::move(ranges));
  std::vector<std::optional<TensorRef>> copies(tensors.begin(), tensors.end());
  for (std::optional<TensorRef> &copy : copies)
    if (copy)
      copy->address = mirror.find(copy->address);
  DeviceBuffer workspace(*device, "workspace", workspaceBytes);
  workspace.poison();
  run(copies, {workspace.address(), workspace.bytes()});
  for (size_t index = 0; index < specs.size(); ++index)
    if (tensors[index] && specs[index].role != TensorRole::Input)
      mirror.copyBack(specs[index], *tensors[index]);
}

int64_t LoadedProgram::packedSize(std::string_view name) const {
  const Packing *packing = dispatcher().packingOf(dispatcher().indexOf(name));
  return packing ? packing->bytes : 0;
}

Packed LoadedProgram::pack(std::string_view name, nb::handle plain,
                           nb::handle memory, uintptr_t stream) const {
  size_t index = dispatcher().indexOf(name);
  Array source(plain, name, place, /*written=*/false);
  Array destination(memory, "memory", place, /*written=*/true);
  TensorRef from = source.asTensor(dispatcher().tensors()[index]);
  Workspace to = destination.asMemory("memory");
  {
    nb::gil_scoped_release released;
    if (!isEmulator)
      program.pack(index, from, to, reinterpret_cast<Stream>(stream));
    else
      emulatePacking(index, from, to);
  }
  return {nb::borrow(memory),
          {from.shape.begin(), from.shape.end()},
          dispatcher().layoutTag(index)};
}

void LoadedProgram::emulatePacking(size_t index, TensorRef plain,
                                   Workspace memory) const {
  const TensorSpec &spec = dispatcher().tensors()[index];
  int64_t bytes = packedSize(spec.name);
  // Without a packing the shape may not be constant, and `pack` refuses anyway.
  std::vector<Mirror::Range> ranges;
  if (bytes != 0) {
    dispatcher().checkConstant(index, plain);
    ranges = {{spec.name, plain.address, footprintOf(spec, plain).bytes},
              {"memory", memory.address, std::min(bytes, memory.bytes),
               /*written=*/true}};
  }
  std::scoped_lock lock(emulatorInUse);
  Mirror mirror(*device, std::move(ranges));
  plain.address = mirror.find(plain.address);
  program.pack(index, plain, {mirror.find(memory.address), memory.bytes});
  mirror.copyBack(memory.address, bytes);
}

} // namespace kernelgen::python
