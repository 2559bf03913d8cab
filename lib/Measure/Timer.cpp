//===- Timer.cpp - The one way that we time a kernel ----------------------===//

#include "kernelgen/Measure/Timer.h"

#include "kernelgen/Support/Error.h"

#include <cmath>

namespace kernelgen {
namespace {

constexpr double warmupSeconds = 0.025, sampleSeconds = 0.1;
constexpr int64_t pilotRounds = 5, maxSustainedRounds = 2000;
constexpr size_t leastFiltered = 8;
constexpr int64_t leastFlushBytes = 8 << 20;

} // namespace

void TimingMethod::check() const {
  if (iterations < 1 || iterations > maxIterations)
    badInput("--iters is ", iterations, "; it must be from 1 to ",
             maxIterations);
  if (warmup < 0 || warmup > maxIterations)
    badInput("--warmup is ", warmup, "; it must be from 0 to ", maxIterations);
}

Timing summarizeSamples(std::vector<double> samples) {
  int64_t taken = std::ssize(samples);
  std::erase_if(samples, [](double sample) { return !std::isfinite(sample); });
  if (samples.empty())
    return {};
  std::ranges::sort(samples);
  double low = samples[samples.size() / 4];
  double high = samples[3 * samples.size() / 4];
  double reach = 1.5 * (high - low);
  if (samples.size() >= leastFiltered)
    std::erase_if(samples, [&](double sample) {
      return sample < low - reach || sample > high + reach;
    });
  double median = samples[samples.size() / 2];
  return {median > 0 ? std::optional(median) : std::nullopt,
          samples.front(),
          samples.back(),
          high - low,
          taken,
          std::ssize(samples)};
}

Timer::Timer(Device &device, GpuQueue &queue, const TimingMethod &method,
             int64_t cacheBytes)
    : queue(queue), method(method),
      ballast(device, "flush",
              method.flush ? std::max(2 * cacheBytes, leastFlushBytes) : 0) {
  method.check();
}

std::vector<Timing> Timer::time(std::span<const TimedStep> steps,
                                const std::function<void()> &reset) {
  std::vector<std::function<void()>> calls;
  for (TimedStep step : steps) {
    auto launch = [this, step] {
      for (const RecordedLaunch &recorded : step)
        recorded.replay(queue.stream());
    };
    calls.push_back(method.graph ? queue.capture(launch) : launch);
  }

  auto runRounds = [&](int64_t count, bool isTimed) {
    for (int64_t round = 0; round < count; ++round) {
      if (reset)
        reset();
      for (const std::function<void()> &call : calls) {
        if (method.flush)
          queue.zero(ballast.address(), ballast.bytes());
        if (isTimed)
          queue.time(call);
        else
          call();
      }
    }
  };

  double roundSeconds = 0;
  if (method.sustained) {
    queue.time([&] { runRounds(pilotRounds, false); });
    roundSeconds = queue.finish().front() / pilotRounds;
  }
  auto roundsFor = [&](double seconds, int64_t least) -> int64_t {
    if (roundSeconds > 0)
      return std::clamp<double>(seconds / roundSeconds, least,
                                std::max(least, maxSustainedRounds));
    return least;
  };
  // Nothing waits between the warm-up and the samples, so the host stays ahead
  // of the GPU and no sample holds its delays.
  runRounds(roundsFor(warmupSeconds, method.warmup), false);
  runRounds(roundsFor(sampleSeconds, method.iterations), true);

  std::vector<double> seconds = queue.finish();
  std::vector<Timing> timings;
  for (size_t step = 0; step < steps.size(); ++step) {
    std::vector<double> samples;
    for (size_t at = step; at < seconds.size(); at += steps.size())
      samples.push_back(seconds[at]);
    timings.push_back(summarizeSamples(std::move(samples)));
  }
  return timings;
}

} // namespace kernelgen
