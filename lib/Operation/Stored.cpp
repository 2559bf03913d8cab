//===- Stored.cpp - A problem in a manifest -------------------------------===//

#include "kernelgen/Operation/Problem.h"
#include "kernelgen/Support/Json.h"

#include <nlohmann/json.hpp>

using nlohmann::json;

namespace kernelgen {
namespace {

using Kind = Parameter::Kind;

json jsonOf(const Setting &value) {
  return std::visit([](const auto &each) { return json(each); }, value);
}

/// The object that holds a key, if it is nested, and the key in that.
std::pair<std::string, std::string> splitKey(const std::string &key) {
  size_t dot = key.find('.');
  return {dot == std::string::npos ? "" : key.substr(0, dot),
          key.substr(dot + 1)};
}

Setting settingIn(const JsonField &field, Kind kind) {
  if (kind == Kind::Flag)
    return field.asBool();
  if (kind == Kind::Integer)
    return field.asInteger();
  return kind == Kind::Number ? Setting(field.asNumber()) : field.asString();
}

} // namespace

std::string Problem::toJson() const {
  json object{{"kind", declared->name}};
  Parameters usual = declared->listParameters();
  for (const Parameter &p : parameters()) {
    if (p.isOfBuild || !p.applies() ||
        (p.isAddedLater && p.get() == usual.find(p.name)->get()))
      continue;
    auto [outer, key] = splitKey(p.manifestKey);
    (outer.empty() ? object : object[outer])[key] = jsonOf(p.get());
  }
  return object.dump();
}

Problem Problem::read(const Declaration &declaration, const JsonField &stored) {
  Settings given;
  for (const Parameter &p : declaration.listParameters()) {
    auto [outer, key] = splitKey(p.manifestKey);
    bool mayLack = p.isAddedLater || p.condition;
    if (p.isOfBuild || (mayLack && !stored.find(outer.empty() ? key : outer)))
      continue;
    given[p.name] =
        settingIn((outer.empty() ? stored : stored[outer])[key], p.kind);
  }
  std::optional<Problem> problem;
  try {
    problem.emplace(declaration, given);
  } catch (const Error &error) {
    badInput("the manifest's problem: ", error.what());
  }
  // A later release may have added what changes the result.
  json known = json::parse(problem->toJson());
  for (const auto &[key, value] : stored.members())
    if (!known.contains(key) && !given.contains(key))
      value.reject("is not a parameter that this release has for ",
                   declaration.name);
  return *problem;
}

} // namespace kernelgen
