//===- Invocation.cpp - A call that owns its memory -----------------------===//

#include "kernelgen/Runtime/Invocation.h"

#include "StoredInput.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>
#include <list>

namespace kernelgen {
namespace {

constexpr const char *workspaceName = "workspace";
/// The emulator would be slow to pack all of a larger tensor.
constexpr int64_t maxWholePackBytes = 16 << 20;

Sizes valuesOf(const CallSizes &sizes) {
  Sizes values;
  for (const NamedSize &size : sizes.shapeSizes())
    values.emplace(size.name, size.value);
  return values;
}

CallSizes rebind(const Dispatcher &dispatcher, const CallSizes &sizes,
                 const InvocationOptions &options) {
  Sizes values = valuesOf(sizes);
  auto bind = [&](bool packed) {
    if (!dispatcher.target().packings.empty())
      values[std::string(packedName)] = packed;
    return dispatcher.bindSizes(values, options.layouts);
  };
  if (options.forcedPlan)
    return bind(options.forcedPlan->packed);
  return bind(sizes.isPacked() ||
              (options.pack && dispatcher.findPlan(bind(true))));
}

bool isGiven(const TensorSpec &tensor, const TensorFile &inputs) {
  return tensor.role != TensorRole::Output &&
         ((!tensor.optional && tensor.unless.empty()) ||
          inputs.tensors().contains(tensor.name));
}

/// Every output is made, even an optional one.
CallSizes sizesOf(const Dispatcher &dispatcher, const TensorFile &inputs) {
  std::vector<std::optional<TensorRef>> tensors;
  std::list<std::vector<int64_t>> shapes;
  Sizes values;
  for (const TensorSpec &spec : dispatcher.tensors()) {
    std::optional<TensorRef> &tensor = tensors.emplace_back();
    if (spec.optional && spec.role == TensorRole::Output)
      values[spec.presenceName()] = 1;
    if (isGiven(spec, inputs))
      tensor = TensorRef{spec.type, shapes.emplace_back(shapeAsInput(
                                        spec, inputs.at(spec.name)))};
  }
  values.merge(valuesOf(dispatcher.bindSizes(tensors)));
  return dispatcher.bindSizes(values);
}

} // namespace

Invocation::Invocation(const Program &program, const CallSizes &sizes,
                       const InvocationOptions &options)
    : program(program), callSizes(rebind(program.dispatcher(), sizes, options)),
      options(options),
      chosenPlan(options.forcedPlan
                     ? *options.forcedPlan
                     : program.dispatcher().choosePlan(callSizes)) {
  const Dispatcher &dispatcher = program.dispatcher();
  for (const auto &[name, address] : options.places)
    if (name != workspaceName &&
        !std::ranges::count(dispatcher.tensors(), name, &TensorSpec::name))
      badInput("cannot place ", quote(name), "; the call has ",
               commaList(dispatcher.tensors(), &TensorSpec::name), " and ",
               workspaceName);
  auto placeOf = [&](const std::string &name) {
    auto found = options.places.find(name);
    return found == options.places.end() ? std::nullopt
                                         : std::optional(found->second);
  };

  // What is placed goes first, before anything else can take its address.
  for (bool placed : {true, false}) {
    for (const TensorSpec &tensor : dispatcher.tensors())
      if (isPresent(tensor, sizes) &&
          options.places.contains(tensor.name) == placed)
        buffers.try_emplace(
            tensor.name, program.device(), tensor, shapeOf(tensor, sizes),
            this->options.layouts[tensor.name], placeOf(tensor.name));
    if (options.places.contains(workspaceName) == placed)
      workspace.emplace(program.device(), workspaceName,
                        options.forcedPlan
                            ? layOutWorkspace(chosenPlan, callSizes).bytes
                            : dispatcher.workspaceBytes(callSizes),
                        placeOf(workspaceName));
  }
}

Invocation::Invocation(const Program &program, const TensorFile &inputs,
                       const InvocationOptions &options)
    : Invocation(program, sizesOf(program.dispatcher(), inputs), options) {
  for (const TensorSpec &tensor : program.dispatcher().tensors())
    if (isGiven(tensor, inputs))
      writeInput(tensor, inputs.at(tensor.name), buffer(tensor.name));
}

std::vector<const TensorSpec *> Invocation::outputs() const {
  std::vector<const TensorSpec *> written;
  for (const TensorSpec &tensor : program.dispatcher().tensors())
    if (tensor.role != TensorRole::Input && buffers.contains(tensor.name))
      written.push_back(&tensor);
  return written;
}

DeviceBuffer &Invocation::buffer(std::string_view name) {
  auto found = buffers.find(name);
  if (found == buffers.end())
    badInput("the call has no tensor ", quote(name));
  return found->second;
}

TensorRef Invocation::pack(size_t index, const TensorRef &plain) {
  const Packing &packing = *program.dispatcher().packingOf(index);
  DeviceBuffer &memory =
      packedBuffers
          .try_emplace(packing.tensor, program.device(),
                       "packed " + packing.tensor, packing.bytes)
          .first->second;
  Workspace to{memory.address(), memory.bytes()};
  if (!options.slicesInUse || packing.slices == 1 ||
      packing.bytes <= maxWholePackBytes) {
    memory.poison();
    return program.pack(index, plain, to);
  }
  for (int64_t slice : *options.slicesInUse)
    program.pack(index, plain, to, nullptr, slice);
  return {plain.type,
          plain.shape,
          to.address,
          {},
          program.dispatcher().layoutTag(index)};
}

void Invocation::run() {
  std::span<const TensorSpec> specs = program.dispatcher().tensors();
  std::vector<std::vector<int64_t>> shapes(specs.size());
  std::vector<std::optional<TensorRef>> tensors(specs.size());
  for (size_t index = 0; index < specs.size(); ++index) {
    const TensorSpec &spec = specs[index];
    if (!buffers.contains(spec.name))
      continue;
    if (spec.role == TensorRole::Output)
      buffer(spec.name).poison();
    shapes[index] = shapeOf(spec, callSizes);
    TensorRef plain{spec.type, shapes[index], buffer(spec.name).address(),
                    options.layouts[spec.name].strides};
    tensors[index] =
        callSizes.isPacked() && program.dispatcher().packingOf(index)
            ? pack(index, plain)
            : plain;
  }
  if (options.poisonWorkspace)
    workspace->poison();
  program.launch(tensors, {workspace->address(), workspace->bytes()},
                 options.forcedPlan, nullptr, options.scalars);
  program.device().synchronize();
  for (const auto &[name, tensor] : buffers)
    tensor.checkGaps();
}

} // namespace kernelgen
