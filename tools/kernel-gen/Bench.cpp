//===- Bench.cpp - kernel-gen bench ---------------------------------------===//

#include "kernelgen/Measure/Bench.h"

#include "Devices.h"
#include "Measuring.h"
#include "Options.h"
#include "kernelgen/Measure/Record.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {
namespace {

/// Unless asked, the emulator is not given a check that takes minutes.
constexpr double usualEmulatedFlops = 2e10;

struct BenchOptions {
  std::vector<std::string> folders, against;
  std::string arch, device;
  std::vector<int64_t> sizes;
  int64_t batch = 1, seed = 0;
  std::optional<std::string> workloads, inputs, expected, baseline;
  TimingMethod method;
  bool noStages = false, noCheck = false, plain = false;
  double tolerance = 5, peakTflops = 0, peakGbps = 0;
  ReportFormat format = ReportFormat::Table;
};

struct Job {
  const Bundle *bundle;
  std::string label;
  /// Absent for --inputs.
  std::optional<Workload> workload;
};

std::vector<Bundle> openBundles(const std::vector<std::string> &folders,
                                const BenchOptions &options) {
  std::vector<Bundle> bundles;
  for (const std::string &folder : folders)
    if (bundles.emplace_back(Bundle::open(folder)).manifest().problem.empty() &&
        !options.inputs)
      badInput(quote(folder), " holds kernels of your own, for which there is "
                              "no reference; give --inputs and --expected");
  return bundles;
}

std::vector<Job> jobsOfFile(const std::vector<Bundle> &bundles,
                            const BenchOptions &options) {
  std::vector<Job> jobs;
  std::vector<LabelledWorkloads> entries = readWorkloads(*options.workloads);
  for (size_t index = 0; index < bundles.size(); ++index) {
    size_t before = jobs.size();
    for (const LabelledWorkloads &entry : entries)
      if (entry.appliesTo(bundles[index].manifest()))
        for (const Workload &workload : entry.workloads)
          jobs.push_back({&bundles[index], entry.label, workload});
    if (jobs.size() == before)
      badInput("no workload in ", quote(*options.workloads), " is for ",
               quote(options.folders[index]), ", whose problem is ",
               bundles[index].manifest().problem);
  }
  return jobs;
}

class BenchCommand {
public:
  explicit BenchCommand(const BenchOptions &options)
      : options(options), bundles(openBundles(options.folders, options)),
        others(openBundles(options.against, options)),
        target(chooseTarget(bundles.front(), options.arch, options.device)) {
    // Unchecked, an estimate needs no emulator, and so serves any target.
    bool needsNoDevice = options.noCheck && options.device == emulatorName;
    if (options.noCheck && !needsNoDevice)
      badInput("--no-check needs --device emu; a GPU times only what it has "
               "checked");
    report.device =
        needsNoDevice ? options.device : chooseDevice(target, options.device);
    report.target = target.targetId;
    report.method = options.method;
    report.estimated = report.device == emulatorName;
    report.checked = !options.noCheck;
    report.peaks = peaksOf(target.arch);
    if (options.baseline)
      baseline.emplace(*options.baseline, report);
    if (!needsNoDevice)
      device = openDevice(report.device, options.seed);
    if (!report.estimated)
      openTimer();
    applyPeaks();
    bench = {report.peaks, device.get(),   queue.get(),
             timer.get(),  estimateLaunch, !options.noStages};
  }

  void run() {
    for (const Job &job : listJobs()) {
      BenchCall &call = report.calls.emplace_back(runJob(*job.bundle, job));
      call.label = job.label;
      call.otherTime = baseline ? baseline->timeOf(call) : timeOthers(job);
    }
    if (baseline && !report.meanRatio())
      badInput(quote(*options.baseline), " has no time for any label, problem "
                                         "and sizes that this run timed");
    if (options.format == ReportFormat::Json)
      report.printJson(std::cout);
    else if (options.format == ReportFormat::Csv)
      report.printCsv(std::cout);
    else
      report.printTable(std::cout);
    if (baseline)
      failOnRegressions();
  }

private:
  void openTimer() {
    queue = openQueue(apiOf(target), 0);
    report.device = queue->facts().product;
    report.peaks = peaksOf(target.arch, queue->facts());
    timer = std::make_unique<Timer>(*device, *queue, options.method,
                                    report.peaks.cacheBytes);
    report.flushBytes = timer->flushBytes();
  }

  void applyPeaks() {
    Peaks &peaks = report.peaks;
    if (options.peakGbps > 0)
      peaks.bytesPerSecond = options.peakGbps * 1e9;
    if (double factor = options.peakTflops * 1e12 / peaks.flops16; factor > 0)
      for (double *rate : {&peaks.flops16, &peaks.flops8, &peaks.flops4})
        *rate *= factor;
  }

  std::vector<int64_t> defaultSizes(const Bundle &bundle,
                                    const Problem &problem) const {
    std::vector<int64_t> sizes = problem.reference()->usualSizes();
    if (!report.estimated || options.noCheck)
      return sizes;
    Dispatcher dispatcher(bundle.manifest(), bundle.target(target.arch),
                          report.peaks.units);
    auto flopsAt = [&](int64_t size) {
      CallContents contents =
          problem.reference()->contentsOf(dispatcher, {size, options.batch});
      return planCall(dispatcher, problem, contents).work.flops;
    };
    size_t usual = sizes.size();
    while (sizes.size() > 1 && flopsAt(sizes.back()) > usualEmulatedFlops)
      sizes.pop_back();
    if (sizes.size() < usual)
      std::cerr << "note: sizes above " << sizes.back()
                << " are slow to check in the emulator; ask for them with "
                   "--size, or with --device emu --no-check\n";
    return sizes;
  }

  std::vector<Job> listJobs() const {
    if (options.workloads)
      return jobsOfFile(bundles, options);
    std::vector<Job> jobs;
    for (const Bundle &bundle : bundles) {
      if (options.inputs) {
        jobs.push_back({&bundle, "inputs"});
        continue;
      }
      Problem problem = problemFromJson(bundle.manifest().problem);
      std::string label = bundles.size() == 1
                              ? problem.declaration().name
                              : options.folders[&bundle - bundles.data()];
      for (int64_t size : options.sizes.empty() ? defaultSizes(bundle, problem)
                                                : options.sizes)
        jobs.push_back({&bundle, label, Workload{size, options.batch}});
    }
    return jobs;
  }

  BenchCall runJob(const Bundle &bundle, const Job &job) const {
    const TargetSpec &code = bundle.target(target.arch);
    if (!job.workload)
      return bench.run(bundle, code,
                       openInputs(*options.inputs, bundle.manifest()),
                       TensorFile(*options.expected), !options.plain);
    Workload workload = *job.workload;
    workload.seed = options.seed;
    workload.pack = !options.plain;
    return bench.run(bundle, code, workload);
  }

  /// The bundles of --against, one after another.
  std::optional<double> timeOthers(const Job &job) const {
    std::optional<double> total;
    for (const Bundle &bundle : others) {
      std::optional<double> time = runJob(bundle, job).whole.timing.median;
      if (!time)
        return std::nullopt;
      total = total.value_or(0) + *time;
    }
    return total;
  }

  void failOnRegressions() const {
    std::string regressions;
    for (const BenchCall &call : report.calls) {
      std::string name =
          strCat(printable(call.label, 60), " with ", call.sizes);
      if (!call.ratio())
        std::cerr << "kernel-gen: warning: nothing to compare for " << name
                  << '\n';
      else if (double excess = 100 / *call.ratio() - 100;
               excess > options.tolerance)
        regressions += strCat("\n  ", name, " takes ",
                              formatFixed(excess, 1, "%"), " longer");
    }
    if (!regressions.empty())
      failCheck("slower than the baseline by more than ", options.tolerance,
                "%:", regressions);
  }

  const BenchOptions &options;
  std::vector<Bundle> bundles, others;
  const TargetSpec &target;
  BenchReport report;
  std::optional<Baseline> baseline;
  std::unique_ptr<Device> device;
  std::unique_ptr<GpuQueue> queue;
  std::unique_ptr<Timer> timer;
  Bench bench;
};

void addWorkloadOptions(CLI::App &command, BenchOptions &options) {
  CLI::Option *sizes =
      addLengthsOption(command, "--size", options.sizes,
                       "Numbers of tokens, rows, or queries and keys "
                       "(default: from decode to prefill)");
  CLI::Option *batch = addIntegerOption(command, "--batch", options.batch,
                                        "Attention's sequences (default: 1)");
  CLI::Option *file = command
                          .add_option("--workloads", options.workloads,
                                      "Take labels and sizes from this file")
                          ->type_name("FILE")
                          ->excludes(sizes, batch);
  CLI::Option *inputs = command.add_option(
      "--inputs", options.inputs, "Time these tensors, not random ones");
  CLI::Option *expected = command.add_option(
      "--expected", options.expected, "The outputs that --inputs must give");
  inputs->type_name("FILE")->needs(expected)->excludes(sizes, batch, file);
  expected->type_name("FILE")->needs(inputs);
  command.add_flag("--plain-weights", options.plain,
                   "Do not pack the weights, where the bundle could");
  addIntegerOption(command, "--seed", options.seed,
                   "Seeds the data and the routing (default: 0)");
  command
      .add_flag("--no-check", options.noCheck,
                "With --device emu: estimate, and run nothing")
      ->excludes(inputs);
}

void addComparisonOptions(CLI::App &command, BenchOptions &options) {
  CLI::Option *baseline =
      command
          .add_option("--baseline", options.baseline,
                      "Compare with an earlier --json, and fail if slower")
          ->type_name("FILE");
  addPositiveOption(command, "--tolerance", options.tolerance,
                    "The percent that a call may be slower (default: 5)");
  command
      .add_option("--against", options.against,
                  "Compare with another form; repeat it for one of several "
                  "bundles, whose times add")
      ->type_name("DIR")
      ->allow_extra_args(false)
      ->excludes(baseline);
  addPositiveOption(command, "--peak-tflops", options.peakTflops,
                    "Your card's 16-bit peak, for the roofline");
  addPositiveOption(command, "--peak-gbps", options.peakGbps,
                    "Its memory's peak");
}

} // namespace

void addBenchCommand(CLI::App &app) {
  auto options = std::make_shared<BenchOptions>();
  CLI::App &command = *app.add_subcommand(
      "bench", "Check and time a bundle on a GPU, or estimate its time");
  command.add_option("bundle", options->folders, "The bundles' folders")
      ->type_name("DIR")
      ->required();
  command
      .add_option("--arch", options->arch,
                  "The target, where a bundle has several")
      ->type_name("NAME");
  addDeviceOption(command, options->device);
  addWorkloadOptions(command, *options);
  addMethodOptions(command, options->method);
  command.add_flag("--no-stages", options->noStages,
                   "Time only the whole call, and not each launch");
  addComparisonOptions(command, *options);
  addFormatOptions(command, options->format);
  command.callback([options] {
    options->method.check();
    if (options->seed < 0)
      badInput("--seed is ", options->seed, "; it must be at least 0");
    BenchCommand(*options).run();
  });
}

} // namespace kernelgen
