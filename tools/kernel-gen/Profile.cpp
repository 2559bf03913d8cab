//===- Profile.cpp - kernel-gen profile -----------------------------------===//

#include "kernelgen/Measure/Profile.h"

#include "Devices.h"
#include "Measuring.h"
#include "Options.h"
#include "kernelgen/Measure/Bench.h"
#include "kernelgen/Measure/Record.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <regex>

namespace kernelgen {
namespace {

constexpr int64_t reportVersion = 1;

struct ProfileOptions {
  std::optional<std::string> folder, read, keep;
  std::optional<int64_t> version;
  std::vector<std::string> counters{"LDSBankConflict"};
  bool noCounters = false, noFlush = false;
  int64_t size = 1024, batch = 1, iterations = 20;
  ReportFormat format = ReportFormat::Table;
};

/// "ours", "runtime" or "other". Without a bundle, ours are told by the way
/// that we name them.
std::string originOf(const std::string &name,
                     const std::optional<Bundle> &bundle) {
  if (name.starts_with("__amd_rocclr_"))
    return "runtime";
  if (bundle) {
    for (const TargetSpec &target : bundle->manifest().targets)
      if (std::ranges::count(target.kernels, name, &KernelSpec::name))
        return "ours";
    return "other";
  }
  auto isNamed = [&](const Declaration *operation) {
    constexpr size_t longestStem = 100;
    return std::regex_search(name.substr(0, longestStem),
                             std::regex("^(" + operation->kernels + ')'));
  };
  bool isOurs = std::ranges::any_of(allOperations(), isNamed);
  // Other people's kernels of those names are C++, with parameters.
  return isOurs && isIdentifier(name) ? "ours" : "other";
}

/// Those that were asked for, then any other that a kernel has.
std::vector<std::string> counterNames(const Profile &profile,
                                      const ProfileOptions &options) {
  std::vector<std::string> names;
  auto add = [&](const std::string &name) {
    if (!std::ranges::count(names, name))
      names.push_back(name);
  };
  std::ranges::for_each(options.counters, add);
  for (const KernelProfile &kernel : profile.kernels)
    for (const auto &[name, mean] : kernel.counters)
      add(name);
  return names;
}

std::optional<double> counterOf(const KernelProfile &kernel,
                                const std::string &name) {
  auto found = kernel.counters.find(name);
  return found == kernel.counters.end() ? std::nullopt
                                        : std::optional(found->second);
}

void printTable(const Profile &profile, const std::vector<std::string> &names,
                const std::optional<Bundle> &bundle) {
  std::vector<std::string> headings{"origin", "calls", "mean us"};
  for (const std::string &name : names)
    headings.push_back(printable(name, 40));
  headings.emplace_back("kernel");
  Table table(headings);
  auto cell = [](std::optional<double> value, double scale) {
    return value ? formatFixed(*value * scale, 2) : "missing";
  };
  for (const KernelProfile &kernel : profile.kernels) {
    std::vector<std::string> cells{originOf(kernel.name, bundle),
                                   std::to_string(kernel.calls),
                                   cell(kernel.meanNanoseconds, 1e-3)};
    for (const std::string &name : names)
      cells.push_back(cell(counterOf(kernel, name), 1));
    cells.push_back(printable(kernel.name, 100));
    table.addRow(std::move(cells));
  }
  std::cout << table;
}

void report(const Profile &profile, const ProfileOptions &options,
            const std::optional<Bundle> &bundle) {
  for (const std::string &warning : profile.warnings)
    std::cerr << "kernel-gen: warning: " << warning << '\n';
  std::vector<std::string> names = counterNames(profile, options);
  if (options.format == ReportFormat::Table)
    return printTable(profile, names, bundle);
  std::vector<Record> rows;
  for (const KernelProfile &kernel : profile.kernels) {
    Record &row = rows.emplace_back(
        Record{{"name", kernel.name},
               {"origin", originOf(kernel.name, bundle)},
               {"calls", kernel.calls},
               {"mean_ns", orAbsent(kernel.meanNanoseconds)}});
    Record counters;
    for (const std::string &name : names)
      counters.push_back({name, orAbsent(counterOf(kernel, name))});
    if (options.format == ReportFormat::Json)
      row.push_back({"counters", counters});
    else
      row.insert(row.end(), counters.begin(), counters.end());
  }
  if (options.format == ReportFormat::Csv)
    return printCsv(std::cout, rows);
  printJson(std::cout, {{"version", reportVersion},
                        {"kernels", rows},
                        {"files", profile.files},
                        {"warnings", profile.warnings}});
}

/// Some profilers hide their application's status, so what could go wrong
/// there is found here first.
void checkOnGpu(const Bundle &bundle, const ProfileOptions &options) {
  if (bundle.manifest().problem.empty())
    badInput(quote(*options.folder),
             " holds kernels of your own; run rocprof on `kernel-gen bench "
             "--inputs F --expected F`, and give its result to --read");
  const TargetSpec &target = chooseTarget(bundle, "", "hip");
  std::unique_ptr<Device> device = openDevice("hip", 0);
  Program program(bundle, target, *device);
  Problem problem = problemFromJson(bundle.manifest().problem);
  CallContents contents = problem.reference()->contentsOf(
      program.dispatcher(), {options.size, options.batch});
  if (Verdict verdict = checkContents(program, problem, contents, 0);
      !verdict.passed())
    failCheck("the result is wrong, so it was not profiled: ",
              verdict.failure());
}

Profile runProfiler(const Bundle &bundle, const ProfileOptions &options) {
  TimingMethod{.iterations = options.iterations}.check();
  if (options.size < 1 || options.size > INT32_MAX)
    badInput("--size is ", options.size, "; it must be from 1 to ", INT32_MAX);
  ProfileRequest request{
      options.version,
      options.noCounters ? std::vector<std::string>() : options.counters,
      {"--device", "hip", "--no-stages", "--warmup", "0", "--iters",
       std::to_string(options.iterations), "--size",
       std::to_string(options.size), "--batch", std::to_string(options.batch)},
      options.keep};
  if (options.noFlush)
    request.benchArguments.emplace_back("--no-flush-l2");
  checkOnGpu(bundle, options);
  return profileBundle(*options.folder, request);
}

void profile(const ProfileOptions &options) {
  if (!options.folder && !options.read)
    badInput(
        "give a bundle to run, or --read with a profiler's file or folder");
  std::optional<Bundle> bundle;
  if (options.folder)
    bundle = Bundle::open(*options.folder);
  report(options.read ? readProfile(*options.read)
                      : runProfiler(*bundle, options),
         options, bundle);
}

} // namespace

void addProfileCommand(CLI::App &app) {
  auto options = std::make_shared<ProfileOptions>();
  CLI::App &command = *app.add_subcommand(
      "profile", "Run a bundle under rocprof, or read what rocprof wrote");
  command
      .add_option("bundle", options->folder,
                  "The bundle to run; with --read, the one whose kernels are "
                  "ours")
      ->type_name("DIR");
  CLI::Option *read =
      command
          .add_option("--read", options->read,
                      "Read this CSV file or folder, and run nothing")
          ->type_name("PATH");
  command
      .add_option_function<std::string>(
          "--rocprof-version",
          [options](const std::string &text) {
            options->version = parseInteger("--rocprof-version",
                                            text.substr(text.starts_with('v')));
          },
          "1, 2 or 3 (default: the newest that is installed)")
      ->type_name("N")
      ->check(CLI::IsMember({"1", "2", "3", "v1", "v2", "v3"}));
  CLI::Option *counters =
      command
          .add_option("--counters", options->counters,
                      "The counters to collect (default: LDSBankConflict)")
          ->type_name("LIST")
          ->delimiter(',')
          ->allow_extra_args(false);
  for (CLI::Option *option :
       {command.add_flag("--no-counters", options->noCounters, "Only times")
            ->excludes(counters),
        addIntegerOption(command, "--size", options->size,
                         "Tokens, rows, or queries and keys (default: 1024)"),
        addIntegerOption(command, "--batch", options->batch,
                         "Attention's sequences (default: 1)"),
        addIntegerOption(command, "--iters", options->iterations,
                         "Calls after the checked one (default: 20)"),
        command.add_flag("--no-flush-l2", options->noFlush,
                         "Leave the caches warm between calls"),
        command
            .add_option("--keep", options->keep,
                        "Put the profiler's own files in this new folder")
            ->type_name("DIR")})
    option->excludes(read);
  addFormatOptions(command, options->format);
  command.callback([options] { profile(*options); });
}

} // namespace kernelgen
