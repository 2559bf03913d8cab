//===- Invocation.cpp - A call that owns its memory -----------------------===//

#include "kernelgen/Runtime/Invocation.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>

namespace kernelgen {
namespace {

constexpr const char *workspaceName = "workspace";

Sizes valuesOf(const CallSizes &sizes) {
  Sizes values;
  for (const NamedSize &size : sizes.shapeSizes())
    values.emplace(size.name, size.value);
  return values;
}

bool isGiven(const TensorSpec &tensor, const TensorFile &inputs) {
  return tensor.role != TensorRole::Output &&
         (!tensor.optional || inputs.tensors().contains(tensor.name));
}

/// Every output is made, even an optional one.
CallSizes sizesOf(const Dispatcher &dispatcher, const TensorFile &inputs) {
  std::vector<std::optional<TensorRef>> tensors;
  Sizes values;
  for (const TensorSpec &spec : dispatcher.tensors()) {
    std::optional<TensorRef> &tensor = tensors.emplace_back();
    if (spec.optional && spec.role == TensorRole::Output)
      values[spec.presenceName()] = 1;
    if (!isGiven(spec, inputs))
      continue;
    const StoredTensor &stored = inputs.at(spec.name);
    if (stored.dtype != storedName(spec.type))
      badInput("tensor '", spec.name, "' has type ", stored.dtype,
               "; it must be ", storedName(spec.type));
    tensor = TensorRef{spec.type, stored.shape};
  }
  values.merge(valuesOf(dispatcher.bindSizes(tensors)));
  return dispatcher.bindSizes(values);
}

} // namespace

Invocation::Invocation(const Program &program, const CallSizes &sizes,
                       const InvocationOptions &options)
    : program(program), callSizes(program.dispatcher().bindSizes(
                            valuesOf(sizes), options.layouts)),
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
      buffer(tensor.name).write(inputs.at(tensor.name).data);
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
    tensors[index] =
        TensorRef{spec.type, shapes[index], buffer(spec.name).address(),
                  options.layouts[spec.name].strides};
  }
  if (options.poisonWorkspace)
    workspace->poison();
  program.launch(tensors, {workspace->address(), workspace->bytes()},
                 options.forcedPlan);
  program.device().synchronize();
  for (const auto &[name, tensor] : buffers)
    tensor.checkGaps();
}

} // namespace kernelgen
