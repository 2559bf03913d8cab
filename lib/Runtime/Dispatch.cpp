//===- Dispatch.cpp - From tensors to sizes and a plan --------------------===//

#include "kernelgen/Runtime/Dispatch.h"

#include "ManifestNames.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>
#include <cmath>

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
    if (!spec.optional && spec.unless.empty() &&
        spec.role != TensorRole::Output)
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
                  std::ranges::all_of(spec.shape,
                                      [](const Expr &extent) {
                                        return extent.asConstant().has_value();
                                      })
                      ? ""
                      : strCat(", which is ", formatShape(shapeOf(spec, sizes)),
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

/// The code of the packing kernel settles the arrangement and its shape.
std::string tagOf(const TargetSpec &target, const Packing &packing) {
  constexpr size_t digits = 12;
  auto kernel = std::ranges::find(target.kernels, packing.launch.kernel,
                                  &KernelSpec::name);
  return strCat(target.arch, '/', packing.tensor, '/', packing.arrangement, '/',
                kernel->sha256.substr(0, digits));
}

} // namespace

bool CallSizes::isPacked() const {
  return mayPack && shapeSizes().back().value != 0;
}

std::string CallSizes::str() const { return describe(shapeSizes()); }

std::vector<int64_t> shapeOf(const TensorSpec &tensor, const CallSizes &sizes) {
  std::vector<int64_t> shape;
  for (const Expr &extent : tensor.shape)
    shape.push_back(extent.evaluate(sizes.list()));
  return shape;
}

bool isPresent(const TensorSpec &tensor, const CallSizes &sizes) {
  auto has = [&](const std::string &name) {
    return Expr::named(TensorSpec{name}.presenceName())
               .evaluate(sizes.list()) != 0;
  };
  if (!tensor.unless.empty())
    return !has(tensor.unless);
  return !tensor.optional || has(tensor.name);
}

Dispatcher::Dispatcher(const Manifest &manifest, const TargetSpec &target,
                       int64_t unitCount)
    : tensorSpecs(manifest.tensors), scalarSpecs(manifest.scalars),
      targetSpec(target), unitCount(unitCount) {
  for (const TensorSpec &tensor : tensorSpecs) {
    presenceNames.push_back(tensor.presenceName());
    layoutNames.push_back(layoutNamesOf(tensor));
    auto packing =
        std::ranges::find(target.packings, tensor.name, &Packing::tensor);
    packings.push_back(packing == target.packings.end() ? nullptr : &*packing);
    tags.push_back(packings.back() ? tagOf(target, *packing) : "");
  }
  for (const SizeSpec &size : target.sizes) {
    auto &places = bindings.emplace_back();
    for (size_t index = 0; index < tensorSpecs.size(); ++index)
      for (size_t axis = 0; axis < tensorSpecs[index].shape.size(); ++axis)
        if (tensorSpecs[index].shape[axis].asName() == size.name)
          places.emplace_back(index, axis);
  }
}

size_t Dispatcher::indexOf(std::string_view tensor) const {
  auto found = std::ranges::find(tensorSpecs, tensor, &TensorSpec::name);
  if (found == tensorSpecs.end())
    badInput("the bundle has no tensor ", quote(tensor), "; it has ",
             commaList(tensorSpecs, &TensorSpec::name));
  return found - tensorSpecs.begin();
}

size_t Dispatcher::indexOfScalar(std::string_view name) const {
  auto found = std::ranges::find(scalarSpecs, name, &ScalarSpec::name);
  if (found == scalarSpecs.end())
    badInput("the bundle has no scalar ", quote(name), "; it has ",
             scalarSpecs.empty() ? "none"
                                 : commaList(scalarSpecs, &ScalarSpec::name));
  return found - scalarSpecs.begin();
}

void Dispatcher::give(CallScalars &scalars, std::string_view name,
                      double value) const {
  size_t index = indexOfScalar(name);
  std::optional<float> &place = scalars[index];
  if (place)
    badInput("scalar ", quote(name), " is given twice");
  place = static_cast<float>(value);
  // Kernels may multiply it by log2(e).
  constexpr float most = 1.7e38F;
  if (float least = scalarSpecs[index].least;
      !(*place >= least && *place <= most))
    badInput("scalar ", quote(name), " is ", value, "; it must be at least ",
             least, " and at most 1.7e38");
}

float Dispatcher::valueOf(std::string_view scalar,
                          const CallScalars &given) const {
  size_t index = indexOfScalar(scalar);
  return given[index].value_or(scalarSpecs[index].usual);
}

void Dispatcher::checkPartners(CallTensors tensors) const {
  for (size_t index = 0; index < tensors.size(); ++index) {
    const TensorSpec &spec = tensorSpecs[index];
    bool given = tensors[index].has_value();
    if (!spec.unless.empty() &&
        given == tensors[indexOf(spec.unless)].has_value())
      badInput("the call has ", given ? "both '" : "neither '", spec.name,
               given ? "' and '" : "' nor '", spec.unless,
               "'; it must have one of them");
    if (!spec.with.empty() && given != tensors[indexOf(spec.with)].has_value())
      badInput("the call has '", given ? spec.name : spec.with, "' without '",
               given ? spec.with : spec.name,
               "'; it must have both or neither");
  }
}

/// Returns whether the call's weights are packed.
bool Dispatcher::checkLayouts(CallTensors tensors) const {
  const TensorSpec *packed = nullptr, *plain = nullptr;
  for (size_t index = 0; index < tensors.size(); ++index) {
    std::string_view layout = tensors[index] ? tensors[index]->layout : "";
    if (!layout.empty() && layout != tags[index])
      badInput("tensor '", tensorSpecs[index].name, "' has the layout ",
               quote(layout), "; on ", targetSpec.arch,
               " this bundle takes it plain",
               packings[index] ? " or as " + quote(tags[index]) : "");
    if (packings[index])
      (layout.empty() ? plain : packed) = &tensorSpecs[index];
  }
  if (packed && plain)
    badInput("tensor '", packed->name, "' is packed but '", plain->name,
             "' is plain; pack all or none of ",
             commaList(targetSpec.packings, &Packing::tensor));
  return packed != nullptr;
}

void Dispatcher::endShapeSizes(CallSizes &sizes, bool packed) const {
  sizes.mayPack = !targetSpec.packings.empty();
  if (sizes.mayPack)
    sizes.append({packedName, packed});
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
  checkPartners(tensors);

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
  endShapeSizes(sizes, checkLayouts(tensors));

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

CallSizes Dispatcher::checkConstant(size_t index,
                                    const TensorRef &tensor) const {
  checkTypeAndRank(tensorSpecs[index], tensor);
  CallSizes sizes;
  checkExtents(tensorSpecs[index], tensor, sizes);
  appendLayout(index, footprintOf(tensorSpecs[index], tensor), sizes);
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
  auto isSet = [&](std::string_view name) {
    auto found = values.find(name);
    return found != values.end() && found->second != 0;
  };
  for (size_t index = 0; index < tensorSpecs.size(); ++index)
    if (const TensorSpec &spec = tensorSpecs[index]; spec.optional)
      sizes.append(
          {presenceNames[index],
           isSet(
               presenceNames[spec.with.empty() ? index : indexOf(spec.with)])});
  endShapeSizes(sizes, isSet(packedName));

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
    if (plan.packed == sizes.isPacked() &&
        plan.when.evaluate(sizes.list()) != 0)
      return &plan;
  return nullptr;
}

const Plan &Dispatcher::choosePlan(const CallSizes &sizes) const {
  if (const Plan *plan = findPlan(sizes))
    return *plan;
  if (sizes.isPacked())
    badInput("no plan for ", targetSpec.arch, " serves ", sizes.str(),
             "; at these sizes the weights must be plain");
  badInput("no plan for ", targetSpec.arch, " serves ", describe(sizes.list()),
           "; the plans serve ",
           commaList(targetSpec.plans,
                     [](const Plan &plan) { return plan.when.str(); }));
}

} // namespace kernelgen
