//===- Bench.cpp - Checking a call, then timing it ------------------------===//

#include "kernelgen/Measure/Bench.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

namespace kernelgen {
namespace {

/// Without the flags that are 0.
std::string describe(const CallSizes &sizes) {
  std::vector<std::string> parts;
  for (const NamedSize &size : sizes.shapeSizes())
    if (size.value != 0 ||
        !(size.name.starts_with("has_") || size.name == packedName))
      parts.push_back(strCat(size.name, '=', size.value));
  return commaList(parts);
}

void requirePass(const Verdict &verdict, const CallSizes &sizes) {
  if (!verdict.passed())
    failCheck("the result is wrong with ", describe(sizes),
              ", so it was not timed: ", verdict.failure());
}

/// With no times yet.
BenchCall describe(const Bundle &bundle, const CallSizes &sizes,
                   const PlannedCall &planned) {
  if (planned.stages.empty())
    badInput("with ", describe(sizes),
             " nothing is launched, so there is nothing to time");
  BenchCall call{.problem = bundle.manifest().problem,
                 .plan = planned.plan->name,
                 .sizes = describe(sizes),
                 .whole = {.work = planned.work}};
  for (const Stage &stage : planned.stages)
    call.stages.push_back({stage.kernel->name, stage.work});
  return call;
}

void addEstimates(BenchCall &call, std::span<const Estimate> estimates) {
  for (size_t index = 0; index < estimates.size(); ++index) {
    call.stages[index].timing.median = estimates[index].seconds;
    call.stages[index].limit = estimates[index].limit;
    call.whole.timing.median =
        call.whole.timing.median.value_or(0) + estimates[index].seconds;
  }
  call.whole.limit = std::ranges::max(estimates, {}, &Estimate::seconds).limit;
}

bool showsStages(const Bench &bench, const BenchCall &call) {
  return bench.withStages && call.stages.size() > 1;
}

void addTimes(const Bench &bench, BenchCall &call, const Recorder &recorder,
              const std::function<void()> &reset) {
  TimedStep launches = recorder.last(call.stages.size());
  call.whole.timing = bench.timer->time({&launches, 1}, reset).front();
  if (!showsStages(bench, call))
    return;
  // In the call's order, so that each finds what the earlier ones leave.
  std::vector<TimedStep> steps;
  for (const RecordedLaunch &launch : launches)
    steps.emplace_back(&launch, 1);
  std::vector<Timing> timings = bench.timer->time(steps, reset);
  for (size_t index = 0; index < timings.size(); ++index)
    call.stages[index].timing = timings[index];
}

/// `recorder` has the checked call, unless this is an estimate.
BenchCall measure(const Bench &bench, const Bundle &bundle,
                  const Dispatcher &dispatcher,
                  const std::optional<Problem> &problem,
                  const CallContents &contents, const Recorder *recorder,
                  const std::function<void()> &reset = {}) {
  PlannedCall planned = planCall(dispatcher, problem, contents);
  BenchCall call = describe(bundle, contents.sizes, planned);
  if (bench.timer)
    addTimes(bench, call, *recorder, reset);
  else
    addEstimates(call, estimateCall(bench.estimator, bundle,
                                    dispatcher.target(), bench.peaks, planned));
  if (!showsStages(bench, call))
    call.stages.clear();
  return call;
}

} // namespace

std::vector<Estimate> estimateCall(const Estimator &estimator,
                                   const Bundle &bundle,
                                   const TargetSpec &target, const Peaks &peaks,
                                   const PlannedCall &call) {
  std::vector<Estimate> estimates;
  for (const Stage &stage : call.stages)
    estimates.push_back(estimator(
        {target.arch, peaks, bundle.codeObject(*stage.kernel), stage}));
  return estimates;
}

BenchCall Bench::run(const Bundle &bundle, const TargetSpec &target,
                     const Workload &workload) const {
  Problem problem = problemFromJson(bundle.manifest().problem);
  Dispatcher dispatcher(bundle.manifest(), target, peaks.units);
  CallContents contents = problem.reference()->contentsOf(dispatcher, workload);
  std::optional<Recorder> recorder;
  std::optional<Program> program;
  if (device) {
    program.emplace(bundle, target, recorder.emplace(*device));
    requirePass(checkContents(*program, problem, contents, workload.seed),
                contents.sizes);
    contents = readContents(dispatcher, contents.sizes, *recorder);
  }
  BenchCall call = measure(*this, bundle, dispatcher, problem, contents,
                           recorder ? &*recorder : nullptr);
  call.size = workload.size;
  return call;
}

BenchCall Bench::run(const Bundle &bundle, const TargetSpec &target,
                     const TensorFile &inputs, const TensorFile &expected,
                     bool pack) const {
  std::optional<Problem> problem;
  if (!bundle.manifest().problem.empty())
    problem = problemFromJson(bundle.manifest().problem);
  Recorder recorder(*device);
  Program program(bundle, target, recorder);
  Invocation call(program, inputs, {.pack = pack});
  requirePass(checkExpected(call, expected, problem), call.sizes());

  // A tensor that is updated in place starts each call as the file has it.
  std::map<DeviceAddress, DeviceBuffer> originals;
  for (const TensorSpec *tensor : call.outputs())
    if (DeviceBuffer &buffer = call.buffer(tensor->name);
        tensor->role == TensorRole::InOut && buffer.bytes() > 0)
      originals
          .try_emplace(buffer.address(), *device, "original", buffer.bytes())
          .first->second.write(inputs.at(tensor->name).data);
  auto reset = [&] {
    for (const auto &[address, original] : originals)
      queue->copy(address, original.address(), original.bytes());
  };
  return measure(*this, bundle, program.dispatcher(), problem,
                 readContents(program.dispatcher(), call.sizes(), recorder),
                 &recorder, reset);
}

} // namespace kernelgen
