//===- ManifestWriter.cpp - A manifest as JSON ----------------------------===//

#include "ManifestNames.h"

#include <nlohmann/json.hpp>

using nlohmann::json;

namespace kernelgen {
namespace {

template <typename Range>
json describeAll(const Range &items);

json describe(int64_t number) { return number; }

json describe(const Expr &expr) { return expr.str(); }

json describe(const SizeSpec &size) {
  return {{"name", size.name}, {"max", size.max}};
}

json describe(const TensorSpec &tensor) {
  json object{{"name", tensor.name},
              {"role", roleNames.nameOf(tensor.role)},
              {"dtype", nameOf(tensor.type)},
              {"shape", describeAll(tensor.shape)},
              {"optional", tensor.optional},
              {"strided", tensor.strided},
              {"alignment", tensor.alignment},
              {"max_strides", describeAll(tensor.maxStrides)}};
  if (!tensor.with.empty())
    object["with"] = tensor.with;
  if (!tensor.unless.empty())
    object["unless"] = tensor.unless;
  if (!tensor.inPlaceOf.empty())
    object["in_place_of"] = tensor.inPlaceOf;
  return object;
}

json describe(const ScalarSpec &scalar) {
  return {
      {"name", scalar.name}, {"default", scalar.usual}, {"min", scalar.least}};
}

json describe(const WorkspaceRegion &region) {
  return {{"name", region.name}, {"bytes", describe(region.bytes)}};
}

json describe(const TensorMapSpec &map) {
  return {{"element_bytes", map.elementBytes},
          {"extents", describeAll(map.extents)},
          {"strides", describeAll(map.strides)},
          {"box", map.box},
          {"swizzle_bytes", map.swizzleBytes}};
}

json describe(const Argument &argument) {
  bool isInteger = argument.kind == Argument::Kind::I32 ||
                   argument.kind == Argument::Kind::I64;
  json object;
  object[argumentKindNames.nameOf(argument.kind)] =
      isInteger ? argument.value.str() : argument.name;
  if (argument.map)
    object["map"] = describe(*argument.map);
  return object;
}

json describe(const Launch &launch) {
  return {{"kernel", launch.kernel},
          {"grid", describeAll(launch.grid)},
          {"arguments", describeAll(launch.arguments)}};
}

json describe(const Plan &plan) {
  return {{"name", plan.name},
          {"when", describe(plan.when)},
          {"reason", plan.reason},
          {"tile_rows", plan.tileRows},
          {"workspace", describeAll(plan.workspace)},
          {"launches", describeAll(plan.launches)},
          {"packed", plan.packed}};
}

json describe(const Packing &packing) {
  return {{"tensor", packing.tensor},
          {"arrangement", packing.arrangement},
          {"bytes", packing.bytes},
          {"slices", packing.slices},
          {"launch", describe(packing.launch)}};
}

json describe(const KernelSpec &kernel) {
  json object{{"name", kernel.name},
              {"file", kernel.file},
              {"sha256", kernel.sha256},
              {"threads", kernel.threads},
              {"tile", kernel.tile},
              {"schedule", kernel.schedule},
              {"dynamic_shared_bytes", kernel.dynamicSharedBytes},
              {"awaits_previous", kernel.awaitsPrevious}};
  if (!kernel.cubin.empty())
    object["cubin"] = {{"file", kernel.cubin}, {"sha256", kernel.cubinSha256}};
  return object;
}

json describe(const TargetSpec &target) {
  return {{"arch", target.arch},
          {"target_id", target.targetId},
          {"sizes", describeAll(target.sizes)},
          {"kernels", describeAll(target.kernels)},
          {"plans", describeAll(target.plans)},
          {"packings", describeAll(target.packings)}};
}

template <typename Range>
json describeAll(const Range &items) {
  json array = json::array();
  for (const auto &item : items)
    array.push_back(describe(item));
  return array;
}

} // namespace

std::string manifestToJson(const Manifest &manifest) {
  json root{{"format", bundleFormat},
            {"version", bundleFormatVersion},
            {"generator", manifest.generator},
            {"tensors", describeAll(manifest.tensors)},
            {"targets", describeAll(manifest.targets)},
            {"listings", manifest.listings}};
  if (!manifest.scalars.empty())
    root["scalars"] = describeAll(manifest.scalars);
  if (!manifest.problem.empty())
    root["problem"] = json::parse(manifest.problem);
  return root.dump(2) + '\n';
}

} // namespace kernelgen
