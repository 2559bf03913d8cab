//===- LoadedProgram.cpp - What Python knows as a Program -----------------===//

#include "LoadedProgram.h"

#include "Mirror.h"
#include "kernelgen/Support/Error.h"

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

LoadedProgram::LoadedProgram(const Bundle &bundle, const TargetSpec &target,
                             std::unique_ptr<Device> device, Place place)
    : place(place), device(std::move(device)),
      program(bundle, target, *this->device) {}

bool LoadedProgram::needsWorkspace() const {
  return place.api &&
         std::ranges::any_of(dispatcher().target().plans, [](const Plan &plan) {
           return !plan.workspace.empty();
         });
}

int64_t LoadedProgram::workspaceSize(const nb::dict &tensors) const {
  CallSizes sizes =
      dispatcher().bindSizes(CallArrays(dispatcher(), tensors, place).list());
  return place.api ? dispatcher().workspaceBytes(sizes) : 0;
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
  if (!place.api)
    return emulate(call.list(), call.numbers());
  program.launch(call.list(), memory, nullptr, reinterpret_cast<Stream>(stream),
                 call.numbers());
}

void LoadedProgram::emulate(CallTensors tensors,
                            const CallScalars &scalars) const {
  std::span<const TensorSpec> specs = dispatcher().tensors();
  CallSizes sizes = dispatcher().bindSizes(tensors);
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
  DeviceBuffer workspace(*device, "workspace",
                         dispatcher().workspaceBytes(sizes));
  workspace.poison();
  program.launch(copies, {workspace.address(), workspace.bytes()}, nullptr,
                 nullptr, scalars);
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
    if (place.api)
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
