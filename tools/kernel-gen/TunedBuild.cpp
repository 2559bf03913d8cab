//===- TunedBuild.cpp - Tuning, where it needs the compiler ---------------===//

#include "TunedBuild.h"

#include "Devices.h"
#include "Tune.h"
#include "kernelgen/Kernels/Schedule.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

struct SearchOptions : TuneOptions {
  std::string arch;
  std::vector<std::string> schedules;
  std::optional<std::string> candidates;
};

bool isGiven(const CLI::App &command, const std::string &flag) {
  const CLI::Option *option = command.get_option_no_throw(flag);
  return option && !option->empty();
}

/// Those of --m or --seqlen, which say what a bundle is wanted for.
std::vector<int64_t> wantedSizes(const CLI::App &command) {
  std::vector<int64_t> sizes;
  for (const char *flag : {"--m", "--seqlen"})
    if (isGiven(command, flag))
      for (const std::string &text : command.get_option(flag)->results())
        sizes.push_back(parseInteger(flag, CLI::detail::trim_copy(text)));
  return sizes;
}

void prepareFolder(const fs::path &folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    badInput("cannot make ", quote(folder.string()), ": ", error.message());
  if (!fs::is_empty(folder) && !fs::exists(indexOfCandidates(folder)))
    badInput(quote(folder.string()), " is neither empty nor one of candidates");
}

void search(const CLI::App &command, SearchOptions options,
            const std::function<CompiledBundle(CompileOptions)> &compile) {
  for (const char *flag : {"--exp2", "--grid"})
    if (isGiven(command, flag))
      badInput(flag, " is one of the things that tune chooses");
  Target target = Target::parse(options.arch);
  TuningDevice device{"", target.chip().computeUnits};
  try {
    if (!options.candidates)
      device = probeDevice(target.id(), options.device);
  } catch (const Error &error) {
    throw Error(error.kind(),
                strCat(error.what(), "\nTo time on another machine, build with "
                                     "--candidates DIR and run `tune time DIR` "
                                     "there."));
  }
  Manifest standard = compile({.targets = {target}}).manifest;
  Problem problem = problemFromJson(standard.problem);
  std::ranges::copy(wantedSizes(command), std::back_inserter(options.sizes));

  std::optional<TemporaryFolder> scratch;
  fs::path folder =
      options.candidates
          ? fs::path(*options.candidates)
          : scratch.emplace(fs::temp_directory_path() / "kernel-gen-").path();
  if (options.candidates) {
    prepareFolder(folder);
    options.database = indexOfCandidates(folder);
  }
  Search search = startSearch(
      options,
      {target.id(), device.units, standard.problem, standard.generator},
      options.sizes.empty() ? sizesToTune(problem) : options.sizes, device.name,
      folder);
  search.tools.build = [&](const Candidate &candidate, const fs::path &to) {
    CompileOptions given{.targets = {target}, .exp2 = candidate.exp2};
    if (!candidate.schedule.empty())
      given.schedule = candidate.schedule;
    CompiledBundle bundle = compileProblem(problem, given);
    writeBundle(std::move(bundle.manifest), bundle.files, to);
  };

  std::vector<Candidate> candidates{{}};
  for (const std::string &schedule :
       std::set(options.schedules.begin(), options.schedules.end()))
    if (!schedule.empty()) {
      // One that does not fit is dropped later, but a misspelt one is an error.
      readSchedule(schedule, [](auto, auto) { return Schedule(); });
      candidates.push_back({schedule});
    }
  if (options.schedules.empty())
    candidates = listCandidates(problem, standard.targets.front());
  // Half of the budget is kept for what follows the builds.
  bool finished = search.rank(candidates, options.limits.budget /
                                              (options.candidates ? 1 : 2));
  if (options.candidates) {
    search.say("`kernel-gen tune time` takes " + quote(folder.string()));
    return reportSearches({}, finished, options.format);
  }
  finished &= device.name == emulatorName ? search.settleInEmulator()
                                          : search.settleOnGpu();
  reportSearches({&search, 1}, finished, options.format);
}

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
             ? "it has nothing for " + key.problem
             : "it has this problem for " + printable(commaList(near), 500);
}

std::vector<TunedChoice> lookUp(const TuningDatabase &database,
                                const TuningKey &key,
                                const std::vector<int64_t> &wanted) {
  std::map<int64_t, Winner> winners = findWinners(database.read(key));
  std::string device = strCat(key.arch, " with ", key.units, " units");
  if (winners.empty()) {
    std::cerr << "tuning miss: " << device << " gets the default schedules; "
              << explainMiss(database, key) << '\n';
    return {};
  }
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
  std::vector<std::string> hits;
  for (const auto &[size, winner] : winners) {
    if (!wanted.empty() && !used.contains(&winner))
      continue;
    const auto &[schedule, exp2] = winner.best.candidate;
    std::string_view basis = basisNames.nameOf(winner.best.basis);
    hits.push_back(strCat(size, " (", basis, ')'));
    if (!winner.best.candidate.isDefault())
      choices.push_back({strCat("at", size),
                         predicateFor(problem, winners, size), schedule, exp2,
                         strCat(basis, " to be the fastest at ", size)});
  }
  if (!hits.empty())
    std::cerr << "tuning hit: " << device << ", at " << commaList(hits) << '\n';
  return choices;
}

} // namespace

CLI::App &
addSearchCommand(CLI::App &tune, const std::string &name,
                 std::function<CompiledBundle(CompileOptions)> compile) {
  auto options = std::make_shared<SearchOptions>();
  CLI::App &command =
      *tune.add_subcommand(name, strCat("Tune what `", name, "` builds"));
  command.add_option("--arch", options->arch, "The one target")
      ->type_name("NAME")
      ->required();
  addSearchOptions(command, *options);
  command
      .add_option("--schedule", options->schedules,
                  "Try this, and not the usual candidates; may be repeated")
      ->allow_extra_args(false);
  command
      .add_option("--candidates", options->candidates,
                  "Only build and rank, into this folder, for `tune time`")
      ->type_name("DIR")
      ->excludes("--tuning-db", "--device");
  command.callback([&command, options, compile = std::move(compile)] {
    search(command, *options, compile);
  });
  return command;
}

void addTuningOptions(CLI::App &command, CompileOptions &options) {
  auto units = std::make_shared<int64_t>();
  auto use = [&command, &options, units](const std::string &path) {
    options.tuned = [&command, path, units](const Manifest &manifest,
                                            const Target &target) {
      return lookUp(TuningDatabase(path),
                    {target.id(),
                     isGiven(command, "--tuning-units")
                         ? *units
                         : target.chip().computeUnits,
                     manifest.problem, manifest.generator},
                    wantedSizes(command));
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
