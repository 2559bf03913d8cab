//===- TunedBuild.cpp - Building with what tune has found -----------------===//

#include "TunedBuild.h"

#include "Tune.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <mutex>

namespace kernelgen {
namespace {

/// Says which parts of the key the database has other values for.
std::string explainMiss(const TuningDatabase &database, const TuningKey &key) {
  std::set<std::string> near;
  for (const TuningKey &other : database.keys())
    if (other.problem == key.problem)
      near.insert(
          strCat(other.arch, " with ", other.units, " units",
                 other.compiler == key.compiler ? "" : " by " + other.compiler,
                 other == key ? " (unfinished)" : ""));
  return near.empty()
             ? "it has nothing for " + printable(key.problem, 1000)
             : "it has this problem for " + printable(commaList(near), 500);
}

std::vector<TunedChoice> lookUp(const TuningDatabase &database,
                                const TuningKey &key,
                                const std::vector<int64_t> &wanted) {
  TuningResults results = database.read(key);
  std::map<int64_t, Winner> winners = findWinners(results);
  std::string device = strCat(key.arch, " with ", key.units, " units");
  if (winners.empty()) {
    std::cerr << "tuning miss: " << device << " gets the default schedules; "
              << explainMiss(database, key) << '\n';
    return {};
  }
  std::set<int64_t> begun;
  for (const TuningResult &result : results)
    if (wanted.empty() && !winners.contains(result.size))
      begun.insert(result.size);
  if (!begun.empty())
    std::cerr << "tuning miss: " << device << " gets the default schedules at "
              << commaList(begun) << ", where the search is unfinished\n";
  std::set<const Winner *> used;
  for (int64_t size : wanted) {
    const Winner *winner = winnerFor(winners, size);
    used.insert(winner);
    if (!winner)
      std::cerr << "tuning miss: " << device
                << " gets the default schedule at size " << size << '\n';
  }

  Problem problem = problemFromJson(key.problem);
  std::vector<TunedChoice> choices;
  std::vector<std::string> hits, unfinished;
  for (const auto &[size, winner] : winners) {
    if (!wanted.empty() && !used.contains(&winner))
      continue;
    const auto &[schedule, exp2] = winner.best.candidate;
    std::string_view basis = basisNames.nameOf(winner.best.basis);
    (winner.isFinished() ? hits : unfinished)
        .push_back(strCat(size, " (", basis, ')'));
    if (!winner.best.candidate.isDefault())
      choices.push_back({strCat("at", size),
                         predicateFor(problem, winners, size), schedule, exp2,
                         strCat(basis, " to be the fastest at ", size)});
  }
  if (!hits.empty())
    std::cerr << "tuning hit: " << device << ", at " << commaList(hits) << '\n';
  if (!unfinished.empty())
    std::cerr << "tuning unfinished: " << device << " gets the best so far at "
              << commaList(unfinished)
              << "; the same `tune` goes on from there\n";
  return choices;
}

} // namespace

void addTuningOptions(CLI::App &command, CompileOptions &options) {
  auto units = std::make_shared<int64_t>();
  auto use = [&command, &options, units](const std::string &path) {
    options.tuned = [&command, path, units](const Problem &problem,
                                            const Manifest &manifest,
                                            const Target &target) {
      // A model's bundles are built side by side, and each prints its lines.
      static std::mutex printing;
      std::scoped_lock lock(printing);
      return lookUp(TuningDatabase(path),
                    {target.id(),
                     command.count("--tuning-units") != 0
                         ? *units
                         : target.chip().computeUnits,
                     manifest.problem, manifest.generator},
                    problem.wantedSizes());
    };
  };
  CLI::Option *database =
      command
          .add_option_function<std::string>("--tuning-db", use,
                                            "Use what `tune` has found")
          ->type_name("FILE")
          ->excludes("--tile", "--schedule");
  addIntegerOption(command, "--tuning-units", *units,
                   "The compute units of the GPU that it ran on (default: as "
                   "`targets` has them)")
      ->needs(database);
}

} // namespace kernelgen
