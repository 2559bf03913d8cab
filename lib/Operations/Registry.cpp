//===- Registry.cpp - Every operation -------------------------------------===//

#include "kernelgen/Operation/Registry.h"

#include "Operations/Custom/Operation.h"
#include "kernelgen/Support/Json.h"

#include <nlohmann/json.hpp>

using nlohmann::json;

namespace kernelgen {

#define OPERATION(Name) const Declaration &declare##Name();
#include "Operations/Operations.def"

namespace {

using Kind = Parameter::Kind;

constexpr EnumNames<Kind, 7> kindNames{
    {"flag", "integer", "number", "word", "type", "text", "lengths"}};

json describe(const Parameter &p) {
  bool hasDefault = !p.isRequired && !p.derive;
  return {
      {"name", p.name},
      {"kind", kindNames.nameOf(p.kind)},
      {"help", p.help},
      {"allowed", p.allowed()},
      {"least",
       p.kind == Kind::Number ? json(p.leastNumber) : json(p.limits.least)},
      {"most", p.limits.most},
      {"multiple", p.limits.multiple},
      {"choices", p.words.empty() ? json(p.integers) : json(p.words)},
      {"default",
       hasDefault
           ? std::visit([](const auto &value) { return json(value); }, p.get())
           : json()},
      {"default_text", p.defaultText},
      {"needs", p.conditionText},
      {"attribute", p.attributeName},
      {"alias", p.alias},
      {"required", p.isRequired},
      {"takes_none", p.takesNone},
      {"negatable", p.isNegatable},
      {"of_build", p.isOfBuild}};
}

json describe(const TensorRule &rule) {
  constexpr EnumNames<TensorRole, 3> roles{{"read", "written", "updated"}};
  // JSON has no infinity.
  return {{"name", rule.name},
          {"role", roles.nameOf(rule.role)},
          {"type", rule.type},
          {"shape", rule.shape},
          {"help", rule.help},
          {"when", rule.condition},
          {"optional", rule.isOptional},
          {"with", rule.with},
          {"unless", rule.without},
          {"strided", !rule.maxStrides.empty()},
          {"in_place_of", rule.replaces},
          {"fill", rule.fill ? json(strCat(*rule.fill)) : json()}};
}

} // namespace

std::span<const Declaration *const> allOperations() {
  static const std::array all{
#define OPERATION(Name) &declare##Name(),
#include "Operations/Operations.def"
  };
  return all;
}

const Declaration &operationNamed(std::string_view name) {
  for (const Declaration *each : allOperations())
    if (each->name == name)
      return *each;
  badInput("the operation is ", quote(name), "; it must be one of ",
           commaList(allOperations(), &Declaration::name));
}

Problem problemFromJson(std::string_view text) {
  JsonField stored = JsonField::parse(text, "the manifest's problem");
  const std::string &kind = stored["kind"].asString();
  return Problem::read(kind == customName
                           ? declareCustom(stored["kernel"].asString())
                           : operationNamed(kind),
                       stored);
}

std::string operationsToJson() {
  json list = json::array();
  for (const Declaration *each : allOperations()) {
    json &object =
        list.emplace_back(json{{"name", each->name},
                               {"summary", each->summary},
                               {"description", each->description},
                               {"size", each->size},
                               {"op", "kg." + each->mnemonic},
                               {"examples", each->examples},
                               {"extremes", each->extremes},
                               {"schedule_fields", each->scheduleFields},
                               {"tunable", each->isTunable()}});
    for (const Parameter &parameter : each->listParameters())
      object["parameters"].push_back(describe(parameter));
    for (const TensorRule &rule : each->signature)
      object["tensors"].push_back(describe(rule));
  }
  return list.dump(2);
}

} // namespace kernelgen
