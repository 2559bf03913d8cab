//===- TuneSearch.cpp - Building the candidates of a search ---------------===//

#include "TuneSearch.h"

#include "Devices.h"
#include "Tune.h"
#include "kernelgen/Kit/Schedule.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

struct SearchOptions : TuneOptions {
  std::string arch;
  std::vector<std::string> schedules;
  std::optional<std::string> candidates;
};

void prepareFolder(const fs::path &folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    badInput("cannot make ", quote(folder.string()), ": ", error.message());
  if (!fs::is_empty(folder) && !fs::exists(indexOfCandidates(folder)))
    badInput(quote(folder.string()), " is neither empty nor one of candidates");
}

void search(SearchOptions options, const Problem &wanted) {
  if (options.arch.find(',') != std::string::npos)
    badInput("--arch is ", quote(options.arch), "; tune takes one target");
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
  Manifest standard = compileProblem(wanted, {.targets = {target}}).manifest;
  Problem problem = problemFromJson(standard.problem);
  std::ranges::copy(wanted.wantedSizes(), std::back_inserter(options.sizes));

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
    Settings changes;
    if (!candidate.schedule.empty())
      changes["schedule"] = candidate.schedule;
    if (candidate.exp2 != "auto")
      changes["exp2"] = candidate.exp2;
    CompiledBundle bundle =
        compileProblem(problem.with(changes), {.targets = {target}});
    writeBundle(std::move(bundle.manifest), bundle.files, to);
  };

  std::vector<Candidate> candidates{{}};
  for (const std::string &schedule :
       std::set(options.schedules.begin(), options.schedules.end()))
    if (!schedule.empty()) {
      // One that does not fit is dropped later, but a misspelt one is an error.
      readSchedule(
          schedule, [](auto, auto) { return Schedule(); }, /*hasExperts=*/true);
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

} // namespace

CLI::App &addSearchCommand(CLI::App &tune, const std::string &name,
                           std::function<Problem()> problem) {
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
  command.callback(
      [options, problem = std::move(problem)] { search(*options, problem()); });
  return command;
}

} // namespace kernelgen
