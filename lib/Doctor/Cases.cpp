//===- Cases.cpp - The problems that doctor tries -------------------------===//

#include "Cases.h"

#include "kernelgen/Driver/Compile.h"
#include "kernelgen/Model/Config.h"
#include "kernelgen/Model/DecodeStep.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"

#include <set>
#include <utility>

namespace kernelgen {
namespace {

Case caseOf(const Declaration &operation, const Settings &given) {
  std::string name = operation.name;
  for (const Parameter &parameter : operation.listParameters()) {
    auto found = given.find(parameter.name);
    if (found == given.end())
      continue;
    const Setting &value = found->second;
    name +=
        (value == Setting(false) ? " --no-" : " --") + parameter.dashedName();
    if (!std::holds_alternative<bool>(value))
      name += ' ' + textOf(value);
  }
  return {name, {operation, given}};
}

/// With only those of its settings that are not the defaults.
Case caseOf(const Problem &problem) {
  Settings given = problem.settings();
  for (const Parameter &parameter : problem.declaration().listParameters())
    if (auto found = given.find(parameter.name);
        found != given.end() && found->second == parameter.get() &&
        !parameter.derive && !parameter.isRequired)
      given.erase(found);
  return caseOf(problem.declaration(), given);
}

/// About::examples has the syntax. In place of a SMALL tile, the target's own
/// are built.
std::vector<Settings> settingsIn(const std::string &example) {
  std::vector<Settings> all(1);
  std::istringstream words(example);
  for (std::string name; words >> name;) {
    name.erase(0, std::string_view("--").size());
    std::ranges::replace(name, '-', '_');
    std::string choices;
    if ((words >> std::ws).peek() == '-' || !(words >> choices)) {
      for (Settings &settings : all)
        settings[name] = true;
      continue;
    }
    if (choices == "SMALL")
      continue;
    std::vector<Settings> before = std::exchange(all, {});
    std::istringstream list(choices);
    for (std::string choice; std::getline(list, choice, '|');)
      for (const Settings &settings : before)
        all.emplace_back(settings)[name == "tile" ? "schedule" : name] =
            name == "tile" ? "tile=" + choice : choice;
  }
  return all;
}

/// The cases of one operation.
class Cover {
public:
  explicit Cover(const Declaration &operation) : operation(operation) {
    std::vector<Settings> examples;
    for (const std::string &example : operation.examples)
      for (const Settings &given : settingsIn(example))
        add(examples.emplace_back(given));
    for (const Parameter &parameter : operation.listParameters())
      for (const std::string &word : parameter.words)
        for (Settings given : examples)
          if (tryAdding(given, parameter, word))
            addVaried(given);
  }

  std::vector<Case> cases;

private:
  /// Does nothing if a case has that word, or if it does not suit the rest.
  bool tryAdding(Settings &given, const Parameter &parameter,
                 const std::string &word) const {
    if (parameter.isOfBuild || met.contains({parameter.name, word}))
      return false;
    Settings changed = given;
    changed[parameter.name] = word;
    try {
      if (!Problem(operation, changed).settings().contains(parameter.name))
        return false;
    } catch (const Error &) {
      return false;
    }
    given = changed;
    return true;
  }

  /// One case takes a new word for as many parameters as it can.
  void addVaried(Settings given) {
    for (const Parameter &parameter : operation.listParameters())
      for (const std::string &word : parameter.words)
        if (!given.contains(parameter.name))
          tryAdding(given, parameter, word);
    add(given);
    cases.back().mayBeRefused = true;
  }

  void add(const Settings &given) {
    cases.push_back(caseOf(operation, given));
    for (const auto &[name, value] : cases.back().problem.settings())
      met.emplace(name, textOf(value));
  }

  const Declaration &operation;
  std::set<std::pair<std::string, std::string>> met;
};

} // namespace

void Case::build(std::string_view chip,
                 const std::filesystem::path &folder) const {
  auto [manifest, files] = compileProblem(
      problem, {.targets = {Target::parse(chip)}, .emitMlir = true});
  writeBundle(std::move(manifest), files, folder);
}

std::vector<Case> declaredCases() {
  std::multimap<size_t, Case> byTurn;
  for (const Declaration *operation : allOperations()) {
    Cover cover(*operation);
    for (size_t turn = 0; turn < cover.cases.size(); ++turn)
      byTurn.emplace(turn, cover.cases[turn]);
  }
  std::vector<Case> cases;
  cases.reserve(byTurn.size());
  for (const auto &[turn, each] : byTurn)
    cases.push_back(each);
  return cases;
}

std::vector<Case> modelCases(const std::filesystem::path &scratch) {
  std::filesystem::path config = scratch / "config.json";
  writeFile(config, KERNELGEN_TIMED_MODEL);
  std::vector<Case> cases;
  for (const auto &[problem, uses] : readDecodeStep({config}).operations)
    if (!uses.front().layers.empty())
      cases.push_back(caseOf(problem));
  // A decode step lacks what only prefill needs.
  for (const Declaration *operation : allOperations()) {
    auto isOfIt = [&](const Case &each) {
      return &each.problem.declaration() == operation;
    };
    if (isReadFromModels(*operation) && std::ranges::none_of(cases, isOfIt))
      cases.push_back(caseOf(readModel(*operation, {config}, {}).problem));
  }
  return cases;
}

} // namespace kernelgen
