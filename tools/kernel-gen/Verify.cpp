//===- Verify.cpp - kernel-gen verify -------------------------------------===//

#include "Verify.h"

#include "Counts.h"
#include "Devices.h"
#include "Options.h"
#include "VerifyReport.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Runtime/Gpu.h"
#include "kernelgen/Support/Error.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {
namespace {

struct VerifyOptions {
  std::string folder;
  bool json = false;
  std::string device;
  int64_t seed = 0;
  std::optional<std::string> inputs, expected;
  std::vector<std::string> archs;
  std::vector<int64_t> sizes;
  bool counts = false;
};

std::vector<const TargetSpec *> selectTargets(const Bundle &bundle,
                                              const VerifyOptions &options) {
  if (options.archs.empty() && gpuApiNames.parse(options.device))
    return {&chooseTarget(bundle, "", options.device)};
  std::vector<const TargetSpec *> targets;
  for (const std::string &name : options.archs)
    targets.push_back(&bundle.target(name));
  if (options.archs.empty())
    for (const TargetSpec &target : bundle.manifest().targets)
      targets.push_back(&target);
  return targets;
}

/// Runs with packed weights where a plan takes them, and then with plain ones.
void addLayouts(std::vector<Trial> &trials,
                const std::function<Trial(bool pack)> &run) {
  if (trials.emplace_back(run(true)).plan->packed)
    trials.push_back(run(false));
}

std::vector<Trial> verifyFiles(const Program &program, const TensorFile &inputs,
                               const TensorFile &expected,
                               const std::optional<Problem> &problem) {
  std::vector<Trial> trials;
  addLayouts(trials, [&](bool pack) {
    Invocation call(program, inputs, {.pack = pack});
    return Trial{.plan = &call.plan(),
                 .sizes = shownSizes(call.sizes()),
                 .verdict = checkExpected(call, expected, problem)};
  });
  return trials;
}

std::vector<Trial> verifySeeded(const Program &program, const Problem &problem,
                                const VerifyOptions &options) {
  if (options.sizes.empty())
    return verifyPlans(program, problem, options.seed);
  std::vector<Trial> trials;
  for (int64_t size : options.sizes)
    addLayouts(trials, [&](bool pack) {
      return verifySize(program, problem, size, options.seed, pack);
    });
  return trials;
}

void verify(const VerifyOptions &options, std::ostream &out) {
  if (options.seed < 0)
    badInput("--seed is ", options.seed, "; it must be at least 0");
  Bundle bundle = Bundle::open(options.folder);
  std::optional<Problem> problem;
  if (!bundle.manifest().problem.empty())
    problem = problemFromJson(bundle.manifest().problem);

  VerifyReport report;
  if (options.counts)
    report.counts.emplace();
  std::optional<TensorFile> inputs, expected;
  if (options.inputs && options.expected) {
    inputs = openInputs(*options.inputs, bundle.manifest());
    expected.emplace(*options.expected);
  } else if (problem) {
    report.seed = options.seed;
  } else {
    badInput("'", options.folder,
             "' holds kernels of your own, for which there is no "
             "reference; run verify with --inputs and --expected");
  }

  std::vector<const TargetSpec *> targets = selectTargets(bundle, options);
  for (const TargetSpec *target : targets) {
    std::string deviceName;
    try {
      deviceName = chooseDevice(*target, options.device);
    } catch (const Error &error) {
      if (targets.size() == 1)
        throw;
      report.notRun.emplace_back(error.what());
      continue;
    }
    report.devices.insert(deviceName);
    std::unique_ptr<Device> device = openDevice(
        deviceName, options.seed, report.counts ? &*report.counts : nullptr);
    Program program(bundle, *target, *device);
    report.targets.push_back(
        {target->targetId,
         inputs ? verifyFiles(program, *inputs, *expected, problem)
                : verifySeeded(program, *problem, options),
         hazardsIn(bundle, *target)});
  }

  if (options.json)
    report.printJson(out);
  else
    report.printTable(out);
  std::string failures;
  for (const std::string &line : report.failures())
    failures += "\n  " + line;
  if (!failures.empty())
    failCheck("verification failed:", failures);
}

} // namespace

void verifyBundle(const std::filesystem::path &folder, std::ostream &out,
                  bool json) {
  verify({folder.string(), json}, out);
}

void addVerifyCommand(CLI::App &app) {
  auto options = std::make_shared<VerifyOptions>();
  CLI::App &command = *app.add_subcommand(
      "verify", "Check every plan of a bundle against the reference");
  command.add_option("bundle", options->folder, "The bundle's folder")
      ->type_name("DIR")
      ->required();
  command
      .add_option("--arch", options->archs, "Only these targets (default: all)")
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false);
  addDeviceOption(command, options->device);
  addIntegerOption(
      command, "--seed", options->seed,
      "Seeds the data and the order of workgroups and waves (default: 0)");
  CLI::Option *inputs = command.add_option(
      "--inputs", options->inputs, "Run on these tensors, not random ones");
  CLI::Option *expected = command.add_option(
      "--expected", options->expected, "The outputs that --inputs must give");
  inputs->type_name("FILE")->needs(expected);
  expected->type_name("FILE")->needs(inputs);
  addLengthsOption(command, "--size", options->sizes,
                   "Run at these numbers of tokens, rows, or queries and keys")
      ->excludes(inputs);
  addCountsOption(command, options->counts);
  command.add_flag("--json", options->json, "Print the report as JSON");
  command.callback([options] { verify(*options, std::cout); });
}

} // namespace kernelgen
