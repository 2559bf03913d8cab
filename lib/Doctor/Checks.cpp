//===- Checks.cpp - Results, load and times -------------------------------===//

#include "Checks.h"

#include "kernelgen/Measure/Bench.h"
#include "kernelgen/Measure/Record.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"

#include <chrono>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

struct Built {
  explicit Built(const fs::path &folder) : bundle(Bundle::open(folder)) {}

  Bundle bundle;
  const TargetSpec &target = bundle.target("");
  Problem problem = problemFromJson(bundle.manifest().problem);
};

struct OpenCard {
  explicit OpenCard(const Card &card)
      : device(openGpu(card.api, card.ordinal)),
        queue(openQueue(card.api, card.ordinal)),
        peaks(peaksOf(card.chip, queue->facts())) {}

  std::unique_ptr<Device> device;
  std::unique_ptr<GpuQueue> queue;
  Peaks peaks;
};

/// A copy that no cache can hold.
class Flood {
public:
  explicit Flood(const OpenCard &card)
      : from(*card.device, "flood",
             std::clamp<int64_t>(4 * card.peaks.cacheBytes, 8 << 20, 1 << 30)),
        to(*card.device, "flood", from.bytes()) {}

  void enqueue(GpuQueue &queue) const {
    queue.copy(to.address(), from.address(), from.bytes());
  }
  int64_t bytesMoved() const { return 2 * from.bytes(); }

private:
  DeviceBuffer from, to;
};

bool hasOp(const fs::path &folder, const Stage &stage, std::string_view op) {
  MappedFile listing((folder / stage.kernel->file).replace_extension(".mlir"));
  return asText(listing.bytes()).find(op) != std::string_view::npos;
}

/// What a recorded call has written.
struct Written {
  Recorder::Allocation memory;
  std::vector<std::byte> contents;
};

std::map<std::string, Written> outputsOf(const Built &built,
                                         Recorder &recorder) {
  std::map<std::string, Written> outputs;
  for (const TensorSpec &tensor : built.bundle.manifest().tensors)
    if (Recorder::Allocation memory = recorder.named(tensor.name);
        tensor.role == TensorRole::Output && memory.bytes > 0) {
      Written &output = outputs[tensor.name];
      output = {memory, std::vector<std::byte>(memory.bytes)};
      recorder.read(memory.address, output.contents);
    }
  return outputs;
}

} // namespace

Finding checkResults(const Card &card, const fs::path &folder) {
  Built built(folder);
  std::unique_ptr<Device> device = openGpu(card.api, card.ordinal);
  Program program(built.bundle, built.target, *device);
  for (const Trial &trial : verifyPlans(program, built.problem, /*seed=*/0))
    if (!trial.verdict.passed())
      failCheck("plan ", trial.plan->name, ": ", trial.verdict.failure());
  return {};
}

std::optional<int64_t> sizeThatShares(const Card &card, const fs::path &folder,
                                      const std::vector<int64_t> &sizes) {
  Built built(folder);
  // A call that updates a tensor gives other results when it is repeated.
  if (std::ranges::count(built.bundle.manifest().tensors, TensorRole::InOut,
                         &TensorSpec::role))
    return std::nullopt;
  auto shares = [&](const Stage &stage) {
    return hasOp(folder, stage, "kg.arrive") ||
           hasOp(folder, stage, "kg.fetch_add");
  };
  auto addsInAnyOrder = [&](const Stage &stage) {
    return hasOp(folder, stage, "kg.atomic");
  };
  if (std::ranges::none_of(built.target.kernels,
                           [&](const auto &each) { return shares({&each}); }))
    return std::nullopt;
  Dispatcher dispatcher(built.bundle.manifest(), built.target, card.units);
  std::optional<int64_t> largest;
  for (int64_t size : sizes) {
    PlannedCall call =
        planCall(dispatcher, built.problem,
                 built.problem.reference()->contentsOf(dispatcher, {size}));
    if (std::ranges::any_of(call.stages, shares) &&
        std::ranges::none_of(call.stages, addsInAnyOrder))
      largest = size;
  }
  return largest;
}

Finding checkUnderLoad(const Card &card, const fs::path &folder, int64_t size) {
  constexpr std::chrono::milliseconds duration(500);
  constexpr int64_t leastRounds = 2;
  Built built(folder);
  OpenCard gpu(card);
  Recorder recorder(*gpu.device);
  Program program(built.bundle, built.target, recorder);
  CallContents contents =
      built.problem.reference()->contentsOf(program.dispatcher(), {size});
  if (Verdict verdict = checkContents(program, built.problem, contents, 0);
      !verdict.passed())
    failCheck("with no load: ", verdict.failure());
  std::span<const RecordedLaunch> launches = recorder.last(
      planCall(program.dispatcher(), built.problem, contents).stages.size());
  std::map<std::string, Written> checked = outputsOf(built, recorder);

  Recorder::Allocation workspace = recorder.named("workspace");
  uint64_t largest = workspace.bytes;
  for (const auto &[name, output] : checked)
    largest = std::max(largest, output.memory.bytes);
  DeviceBuffer poison(*gpu.device, "poison", largest);
  poison.poison();
  auto spoil = [&](Recorder::Allocation memory) {
    gpu.queue->copy(memory.address, poison.address(), memory.bytes);
  };

  Flood flood(gpu);
  std::unique_ptr<GpuQueue> beside = openQueue(card.api, card.ordinal);
  auto end = std::chrono::steady_clock::now() + duration;
  int64_t round = 0;
  for (; round < leastRounds || std::chrono::steady_clock::now() < end;
       ++round) {
    // A stale read shows only if the last call's parts are gone, and a counter
    // that was left dirty only if they are not.
    if (round % 2 == 1 && workspace.bytes > 0)
      spoil(workspace);
    for (const auto &[name, output] : checked)
      spoil(output.memory);
    flood.enqueue(*beside);
    for (const RecordedLaunch &launch : launches)
      launch.replay(gpu.queue->stream());
    gpu.queue->finish();
    for (const auto &[name, output] : outputsOf(built, recorder))
      if (output.contents != checked.at(name).contents)
        failCheck("repeat ", round + 1, " changed '", name, "'");
  }
  return {strCat("the same bits in ", round, " repeats")};
}

double measureBandwidth(const Card &card) {
  constexpr int rounds = 9;
  OpenCard gpu(card);
  Flood flood(gpu);
  for (int round = 0; round < rounds; ++round)
    gpu.queue->time([&] { flood.enqueue(*gpu.queue); });
  std::optional<double> seconds = summarizeSamples(gpu.queue->finish()).median;
  if (!seconds)
    failCheck("the GPU's clock stood still");
  return flood.bytesMoved() / *seconds;
}

Finding timeCall(const Card &card, const fs::path &folder, int64_t size,
                 double bandwidth, const Estimator &estimator) {
  Built built(folder);
  OpenCard gpu(card);
  // So that a slow card stays within its time, the least counts are low.
  Timer timer(*gpu.device, *gpu.queue, {.warmup = 1, .iterations = 5},
              gpu.peaks.cacheBytes);
  Workload workload = built.problem.reference()->workloadToTune(size);
  auto run = [&](const Bench &bench) {
    return bench.run(built.bundle, built.target, workload).whole;
  };
  BenchTime measured = run({gpu.peaks,
                            gpu.device.get(),
                            gpu.queue.get(),
                            &timer,
                            {},
                            /*withStages=*/false});
  BenchTime estimated = run({.peaks = gpu.peaks, .estimator = estimator});
  if (!measured.timing.median)
    failCheck("the GPU's clock stood still");
  double seconds = *measured.timing.median;
  std::string text =
      strCat(formatFixed(seconds * 1e6, 1, " us"), ", estimated ",
             formatFixed(estimated.timing.median.value_or(0) * 1e6, 1));
  if (bandwidth > 0)
    text += strCat(
        "; ", formatFixed(100 * measured.work.bytes / seconds / bandwidth, 0),
        "% of a copy's rate");
  if (measured.work.flops > 0)
    text +=
        "; " + formatFixed(measured.work.flops / seconds / 1e12, 1, " TFLOP/s");
  return {text};
}

} // namespace kernelgen
