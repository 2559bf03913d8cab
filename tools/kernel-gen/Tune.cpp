//===- Tune.cpp - kernel-gen tune -----------------------------------------===//

#include "Tune.h"

#include "Devices.h"
#include "Options.h"
#include "kernelgen/Measure/Record.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Isolation.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {
namespace {

constexpr int64_t reportVersion = 1;

void addDatabaseOption(CLI::App &command, std::string &path) {
  command.add_option("--tuning-db", path, "The database (default: tuning.db)")
      ->type_name("FILE");
}

Record describe(const TuningKey &key, const TuningResult &result) {
  return {{"target", key.arch},
          {"units", key.units},
          {"problem", key.problem},
          {"compiler", key.compiler},
          {"size", result.size},
          {"schedule", result.candidate.schedule},
          {"exp2", result.candidate.exp2},
          {"basis", std::string(basisNames.nameOf(result.basis))},
          {"time_us",
           result.seconds ? FieldValue(*result.seconds * 1e6) : FieldValue()}};
}

void printRecords(const std::vector<Record> &rows, ReportFormat format,
                  Record document) {
  if (format != ReportFormat::Json)
    return printCsv(std::cout, rows);
  document.insert(document.begin(), {"version", reportVersion});
  document.push_back({"results", rows});
  printJson(std::cout, document);
}

/// The second half of a search whose candidates another machine has built.
void timeCandidates(const TuneOptions &options, const std::string &folder) {
  if (!std::filesystem::exists(indexOfCandidates(folder)))
    badInput(quote(folder), " holds no candidates; `tune KERNEL --candidates "
                            "DIR` builds them");
  if (options.device == emulatorName)
    badInput("`tune time` needs a GPU; `tune KERNEL --device emu` estimates");
  std::vector<Search> searches;
  std::optional<Error> refusal;
  bool finished = true;
  for (const auto &[key, estimates] :
       TuningDatabase(indexOfCandidates(folder)).readAll()) {
    TuningDevice device;
    try {
      device = probeDevice(
          key.arch, options.device.empty()
                        ? std::string(gpuApiNames.nameOf(apiOf({key.arch})))
                        : options.device);
    } catch (const Error &error) {
      refusal = error;
      continue;
    }
    std::set<int64_t> built;
    for (const TuningResult &estimate : estimates)
      built.insert(estimate.size);
    for (int64_t size : options.sizes)
      if (!built.contains(size))
        badInput("the candidates were ranked for the sizes ", commaList(built),
                 ", and not for ", size);
    const Search &search = searches.emplace_back(startSearch(
        options, {key.arch, device.units, key.problem, key.compiler},
        options.sizes.empty() ? std::vector(built.begin(), built.end())
                              : options.sizes,
        device.name, folder));
    search.record(estimates);
    finished &= search.settleOnGpu();
  }
  if (searches.empty() && refusal)
    throw Error(*refusal);
  reportSearches(searches, finished, options.format);
}

void addTimeCommand(CLI::App &tune) {
  auto options = std::make_shared<TuneOptions>();
  auto folder = std::make_shared<std::string>();
  CLI::App &command = *tune.add_subcommand(
      "time", "Time what --candidates built, on this machine's GPU");
  command.add_option("candidates", *folder, "Their folder")
      ->type_name("DIR")
      ->required();
  addSearchOptions(command, *options);
  command.callback([options, folder] { timeCandidates(*options, *folder); });
}

void addMergeCommand(CLI::App &tune) {
  auto options = std::make_shared<TuneOptions>();
  auto sources = std::make_shared<std::vector<std::string>>();
  CLI::App &command =
      *tune.add_subcommand("merge", "Add other databases' results to one");
  command.add_option("sources", *sources, "The other databases")
      ->type_name("FILE")
      ->required();
  addDatabaseOption(command, options->database);
  command.callback([options, sources] {
    ResultsByKey all;
    for (const std::string &source : *sources)
      for (const auto &[key, results] : TuningDatabase(source).readAll())
        all[key].insert(all[key].end(), results.begin(), results.end());
    TuningDatabase(options->database).add(all);
  });
}

void addExportCommand(CLI::App &tune) {
  auto options = std::make_shared<TuneOptions>();
  CLI::App &command =
      *tune.add_subcommand("export", "Print every result, as CSV or JSON");
  addDatabaseOption(command, options->database);
  addFormatOptions(command, options->format);
  command.callback([options] {
    std::vector<Record> rows;
    for (const auto &[key, results] :
         TuningDatabase(options->database).readAll()) {
      for (const TuningResult &result : results) {
        Record &row = rows.emplace_back(describe(key, result));
        row.push_back(
            {"standing", std::string(standingNames.nameOf(result.standing))});
        row.push_back({"least_size", result.leastSize});
        row.push_back({"note", result.note});
      }
    }
    printRecords(rows, options->format, {});
  });
}

} // namespace

std::filesystem::path indexOfCandidates(const std::filesystem::path &folder) {
  return folder / "candidates.db";
}

void addSearchOptions(CLI::App &command, TuneOptions &options) {
  addDatabaseOption(command, options.database);
  addDeviceOption(command, options.device);
  addLengthsOption(command, "--size", options.sizes,
                   "Numbers of tokens, rows, or queries and keys (default: "
                   "powers of two up to 4096)");
  SearchLimits &limits = options.limits;
  addPositiveOption(command, "--budget", limits.budget,
                    strCat("Start nothing new after so many seconds (default: ",
                           limits.budget, ')'));
  addPositiveOption(
      command, "--timeout", limits.timeout,
      strCat("Drop a candidate that takes more seconds (default: ",
             limits.timeout, ')'));
  addIntegerOption(command, "--top", limits.top,
                   strCat("Time this many of the best estimates (default: ",
                          limits.top, ')'));
  addMethodOptions(command, limits.method);
  command.add_flag("--restart", options.restart,
                   "Forget the earlier results at these sizes");
  addFormatOptions(command, options.format);
  command.parse_complete_callback([&limits] {
    limits.method.check();
    if (limits.top < 1)
      badInput("--top is ", limits.top, "; it must be at least 1");
  });
}

TuningDevice probeDevice(const std::string &targetId,
                         const std::string &device) {
  TargetSpec target{targetId.substr(0, targetId.find(':')), targetId};
  std::istringstream answer(askIsolated([&] {
    std::string name = chooseDevice(target, device);
    return strCat(name, ' ', openDevice(name, 0)->unitCount(target.arch));
  }));
  TuningDevice found;
  answer >> found.name >> found.units;
  return found;
}

Search startSearch(const TuneOptions &options, const TuningKey &key,
                   std::vector<int64_t> sizes, const std::string &device,
                   const std::filesystem::path &folder) {
  std::set<int64_t> distinct(sizes.begin(), sizes.end());
  sizes.assign(distinct.begin(), distinct.end());
  TuningDatabase database(options.database);
  database.add({});
  if (options.restart)
    database.forget(key, sizes);
  return {database,
          key,
          std::move(sizes),
          folder,
          options.limits,
          {.estimate = estimateLaunch,
           .openDevice = [device] { return openDevice(device, 0); },
           .findHazards = hazardsIn}};
}

void reportSearches(std::span<const Search> searches, bool finished,
                    ReportFormat format) {
  std::vector<Record> rows;
  for (const Search &search : searches) {
    Table table({"size", "basis", "default us", "best us", "ratio", "winner"});
    for (const auto &[size, winner] :
         findWinners(search.database.read(search.key))) {
      if (!std::ranges::count(search.sizes, size))
        continue;
      double standard = *winner.standard.seconds * 1e6;
      double best = *winner.best.seconds * 1e6;
      table.addRow({std::to_string(size),
                    std::string(basisNames.nameOf(winner.best.basis)),
                    formatFixed(standard, 1), formatFixed(best, 1),
                    formatFixed(standard / best, 3),
                    printable(winner.best.candidate.name(), 120) +
                        (winner.isFinished() ? "" : " (so far)")});
      rows.emplace_back(describe(search.key, winner.best))
          .push_back({"default_us", standard});
    }
    if (format == ReportFormat::Table)
      std::cout << search.key.arch << " with " << search.key.units
                << " units: " << printable(search.key.problem, 1000) << '\n'
                << table;
  }
  if (format != ReportFormat::Table)
    printRecords(rows, format, {{"finished", finished}});
  if (!finished)
    std::cerr << "note: the budget was too short for the whole search; the "
                 "same commands go on from here\n";
}

void addTuneCommand(CLI::App &app) {
  CLI::App &tune = *app.add_subcommand(
      "tune", "Search for the fastest schedules, and keep them in a database");
  tune.require_subcommand(1);
#ifdef KERNELGEN_HAS_COMPILER
  addOperationCommands(tune);
#endif
  addTimeCommand(tune);
  addMergeCommand(tune);
  addExportCommand(tune);
}

} // namespace kernelgen
