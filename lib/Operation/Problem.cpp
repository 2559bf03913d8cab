//===- Problem.cpp - An operation, declared; and one of its problems ------===//

#include "kernelgen/Operation/Problem.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen {
namespace {

[[noreturn]] void refuseUnused(const Parameter &parameter) {
  badInput(parameter.dashedName(), " is ", textOf(parameter.get()),
           "; it needs ", parameter.conditionText);
}

} // namespace

Parameters Declaration::listParameters() const {
  return parameters(const_cast<std::any &>(defaults));
}

bool Declaration::isTunable() const {
  return !scheduleFields.empty() ||
         std::ranges::any_of(listParameters(), &Parameter::isTuned);
}

Problem::Problem(const Declaration &declaration, const Settings &given)
    : declared(&declaration), fields(declaration.defaults) {
  apply(given, /*fillsDefaults=*/true);
}

Problem Problem::with(const Settings &given) const {
  Problem changed = *this;
  changed.apply(given, /*fillsDefaults=*/false);
  return changed;
}

Parameters Problem::parameters() const {
  return declared->parameters(const_cast<std::any &>(fields));
}

void Problem::apply(const Settings &given, bool fillsDefaults) {
  Parameters list = declared->parameters(fields);
  for (const auto &[name, value] : given)
    if (!list.find(name))
      badInput(declared->name, " has no parameter ", quote(name), "; it has ",
               commaList(list, &Parameter::name));
  for (const Parameter &parameter : list) {
    if (auto value = given.find(parameter.name); value != given.end()) {
      parameter.set(parameter.checked(value->second));
      // Even its default would be a type that the result does not get.
      if (parameter.kind == Parameter::Kind::Type && !parameter.applies() &&
          parameter.get() != Setting("none") &&
          parameter.get() != settings()["dtype"])
        refuseUnused(parameter);
    } else if (fillsDefaults && parameter.derive) {
      parameter.set(parameter.derive());
    }
  }
  for (const Parameter &parameter : list)
    if (fillsDefaults && parameter.isRequired &&
        !given.contains(parameter.name))
      badInput(parameter.dashedName(), " is missing; it must be ",
               parameter.allowed());
  check();
}

void Problem::check() const {
  Parameters usual = declared->listParameters();
  for (const Parameter &parameter : parameters()) {
    if (!parameter.isRequired && !parameter.derive &&
        parameter.get() == usual.find(parameter.name)->get())
      continue;
    parameter.checked(parameter.get());
    if (!parameter.applies() &&
        !(parameter.derive && parameter.get() == parameter.derive()))
      refuseUnused(parameter);
  }
  declared->check(fields);
}

Settings Problem::settings() const {
  Settings all;
  for (const Parameter &parameter : parameters()) {
    // A recording that is not given has no value that could be passed on.
    bool isAbsent = parameter.isAddedLater && textOf(parameter.get()).empty();
    if (parameter.applies() && !isAbsent)
      all.emplace(parameter.name, parameter.get());
  }
  return all;
}

std::vector<TensorSpec> Problem::tensors() const {
  Settings names = declared->derived(fields);
  // One of the build may share its name with a run-time size.
  for (const Parameter &parameter : parameters())
    if (!parameter.isOfBuild)
      names.emplace(parameter.name, parameter.get());
  return tensorsOf(declared->signature, names);
}

std::vector<ScalarSpec> Problem::scalars() const {
  std::vector<ScalarSpec> found;
  for (const Parameter &parameter : parameters())
    if (parameter.kind == Parameter::Kind::Number &&
        !(parameter.takesNone && parameter.get() == Setting(0.0)))
      found.push_back({parameter.name,
                       static_cast<float>(std::get<double>(parameter.get())),
                       static_cast<float>(parameter.leastNumber)});
  return found;
}

std::vector<int64_t> Problem::wantedSizes() const {
  for (const Parameter &parameter : parameters()) {
    Setting value = parameter.get();
    if (!parameter.namesSizes || value == Setting(int64_t{0}))
      continue;
    const auto *one = std::get_if<int64_t>(&value);
    return one ? std::vector{*one} : std::get<std::vector<int64_t>>(value);
  }
  return {};
}

} // namespace kernelgen
