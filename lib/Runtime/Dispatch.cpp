//===- Dispatch.cpp - From tensors to sizes and a plan --------------------===//

#include "kernelgen/Runtime/Dispatch.h"

#include "ManifestNames.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>

namespace kernelgen {
namespace {

[[noreturn]] void rejectShape(const TensorSpec &spec, const TensorRef &tensor,
                              const std::string &detail) {
  badInput("tensor '", spec.name, "' has shape ", formatShape(tensor.shape),
           "; it must be [", commaList(spec.shape, &Expr::str), "]", detail);
}

void checkTypeAndRank(const TensorSpec &spec,
                      const std::optional<TensorRef> &tensor) {
  if (!tensor) {
    if (!spec.optional && spec.role != TensorRole::Output)
      badInput("tensor '", spec.name, "' is missing");
    return;
  }
  if (tensor->type != spec.type)
    badInput("tensor '", spec.name, "' has type ", nameOf(tensor->type),
             "; it must be ", nameOf(spec.type));
  if (tensor->shape.size() != spec.shape.size())
    rejectShape(spec, *tensor, "");
}

void checkExtents(const TensorSpec &spec, const TensorRef &tensor,
                  const CallSizes &sizes) {
  for (size_t axis = 0; axis < spec.shape.size(); ++axis)
    if (tensor.shape[axis] != spec.shape[axis].evaluate(sizes.list()))
      rejectShape(spec, tensor,
                  strCat(", which is ", formatShape(shapeOf(spec, sizes)),
                         " with ", sizes.str()));
}

bool isInRange(const SizeSpec &size, int64_t value) {
  return value >= 0 && value <= size.max;
}

std::string describe(std::span<const NamedSize> sizes) {
  if (sizes.empty())
    return "no sizes";
  return commaList(sizes, [](const NamedSize &size) {
    return strCat(size.name, '=', size.value);
  });
}

} // namespace

std::string CallSizes::str() const { return describe(shapeSizes()); }

std::vector<int64_t> shapeOf(const TensorSpec &tensor, const CallSizes &sizes) {
  std::vector<int64_t> shape;
  for (const Expr &extent : tensor.shape)
    shape.push_back(extent.evaluate(sizes.list()));
  return shape;
}

bool isPresent(const TensorSpec &tensor, const CallSizes &sizes) {
  return !tensor.optional ||
         Expr::named(tensor.presenceName()).evaluate(sizes.list()) != 0;
}

Dispatcher::Dispatcher(const Manifest &manifest, const TargetSpec &target,
                       int64_t unitCount)
    : tensorSpecs(manifest.tensors), targetSpec(target), unitCount(unitCount) {
  for (const TensorSpec &tensor : tensorSpecs) {
    presenceNames.push_back(tensor.presenceName());
    layoutNames.push_back(layoutNamesOf(tensor));
  }
  for (const SizeSpec &size : target.sizes) {
    auto &places = bindings.emplace_back();
    for (size_t index = 0; index < tensorSpecs.size(); ++index)
      for (size_t axis = 0; axis < tensorSpecs[index].shape.size(); ++axis)
        if (tensorSpecs[index].shape[axis].asName() == size.name)
          places.emplace_back(index, axis);
  }
}

void Dispatcher::endShapeSizes(CallSizes &sizes) const {
  sizes.shapeCount = sizes.count;
  sizes.append({unitCountName, unitCount});
}

void Dispatcher::appendLayout(size_t tensor, const Footprint &footprint,
                              CallSizes &sizes) const {
  const std::vector<std::string> &names = layoutNames[tensor];
  for (size_t axis = 0; axis < names.size(); ++axis)
    sizes.append({names[axis], axis + 1 < names.size() ? footprint.strides[axis]
                                                       : footprint.alignment});
}

CallSizes Dispatcher::bindSizes(CallTensors tensors) const {
  if (tensors.size() != tensorSpecs.size())
    badInput("the call has ", tensors.size(), " tensors; the bundle takes ",
             commaList(tensorSpecs, &TensorSpec::name));
  for (size_t index = 0; index < tensors.size(); ++index)
    checkTypeAndRank(tensorSpecs[index], tensors[index]);

  CallSizes sizes;
  for (size_t number = 0; number < bindings.size(); ++number) {
    const SizeSpec &size = targetSpec.sizes[number];
    auto place = std::ranges::find_if(bindings[number], [&](const auto &each) {
      return tensors[each.first].has_value();
    });
    if (place == bindings[number].end())
      badInput("none of the given tensors has the size '", size.name,
               "' as a dimension");
    auto [index, axis] = *place;
    int64_t value = tensors[index]->shape[axis];
    if (!isInRange(size, value))
      rejectShape(tensorSpecs[index], *tensors[index],
                  strCat(" with ", size.name, " from 0 to ", size.max, " on ",
                         targetSpec.arch));
    sizes.append({size.name, value});
  }
  for (size_t index = 0; index < tensors.size(); ++index)
    if (tensorSpecs[index].optional)
      sizes.append({presenceNames[index], tensors[index].has_value()});
  endShapeSizes(sizes);

  for (size_t index = 0; index < tensors.size(); ++index) {
    Footprint footprint;
    if (const std::optional<TensorRef> &tensor = tensors[index]) {
      checkExtents(tensorSpecs[index], *tensor, sizes);
      footprint = footprintOf(tensorSpecs[index], *tensor);
    }
    appendLayout(index, footprint, sizes);
  }
  return sizes;
}

CallSizes Dispatcher::bindSizes(const Sizes &values,
                                const TensorLayouts &layouts) const {
  CallSizes sizes;
  for (const SizeSpec &size : targetSpec.sizes) {
    auto found = values.find(size.name);
    if (found == values.end())
      badInput("the size '", size.name, "' is missing");
    if (!isInRange(size, found->second))
      badInput(size.name, " is ", found->second, "; it must be from 0 to ",
               size.max, " on ", targetSpec.arch);
    sizes.append({size.name, found->second});
  }
  for (size_t index = 0; index < tensorSpecs.size(); ++index) {
    auto found = values.find(presenceNames[index]);
    if (tensorSpecs[index].optional)
      sizes.append(
          {presenceNames[index], found != values.end() && found->second != 0});
  }
  endShapeSizes(sizes);

  for (size_t index = 0; index < tensorSpecs.size(); ++index) {
    const TensorSpec &spec = tensorSpecs[index];
    if (!spec.strided)
      continue;
    std::vector<int64_t> shape = shapeOf(spec, sizes);
    TensorRef tensor{spec.type, shape};
    if (auto found = layouts.find(spec.name); found != layouts.end()) {
      tensor.address = found->second.offset * bytesOf(spec.type);
      tensor.strides = found->second.strides;
    }
    appendLayout(
        index, isPresent(spec, sizes) ? footprintOf(spec, tensor) : Footprint{},
        sizes);
  }
  return sizes;
}

const Plan *Dispatcher::findPlan(const CallSizes &sizes) const {
  for (const Plan &plan : targetSpec.plans)
    if (plan.when.evaluate(sizes.list()) != 0)
      return &plan;
  return nullptr;
}

const Plan &Dispatcher::choosePlan(const CallSizes &sizes) const {
  if (const Plan *plan = findPlan(sizes))
    return *plan;
  badInput("no plan for ", targetSpec.arch, " serves ", describe(sizes.list()),
           "; the plans serve ",
           commaList(targetSpec.plans,
                     [](const Plan &plan) { return plan.when.str(); }));
}

} // namespace kernelgen
