//===- Simd.cpp - Waves that take turns to issue --------------------------===//

#include "Simd.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace kernelgen::timing {
namespace {

// Assumed, and the same on every processor.
constexpr double ldsLatency = 64, scalarLatency = 200, barrierLatency = 16;

constexpr double never = std::numeric_limits<double>::infinity();

/// A time before which something cannot happen, and why.
struct Bound {
  double cycle = 0;
  WaitCause cause = WaitCause::Salu;

  void raise(Bound other) {
    if (other.cycle > cycle)
      *this = other;
  }
};

WaitCause causeOf(Kind kind) {
  switch (kind) {
  case Kind::Matrix:
  case Kind::Valu:
    return WaitCause::Valu;
  case Kind::Lds:
    return WaitCause::Lds;
  case Kind::Memory:
  case Kind::ScalarLoad:
    return WaitCause::Memory;
  case Kind::Signal:
  case Kind::AwaitBarrier:
    return WaitCause::Barrier;
  default:
    return WaitCause::Salu;
  }
}

struct Wave {
  size_t group = 0;
  size_t next = 0;
  size_t signals = 0;
  unsigned priority = 0;
  /// What its own past allows of its next step.
  Bound ready;
  std::array<double, registers> written{};
  /// When each access so far completes.
  std::array<std::vector<Bound>, queues> accesses;
};

struct Barrier {
  size_t arrived = 0;
  double latest = 0;
};

struct Group {
  size_t waves = 0;
  /// One for each time that the group meets.
  std::vector<Barrier> barriers;
};

class Simd {
public:
  Simd(const Pipeline &pipeline, const Calibration &fit, Occupancy occupancy,
       std::span<const Step> steps, bool repeats)
      : pipeline(pipeline), fit(fit), steps(steps), repeats(repeats),
        waves(occupancy.wavesPerSimd()), groups(waves.size()),
        sharers(1.0 * occupancy.groups * occupancy.wavesPerGroup /
                waves.size()) {
    size_t together =
        (occupancy.wavesPerGroup + simdsPerUnit - 1) / simdsPerUnit;
    for (size_t at = 0; at < waves.size(); ++at) {
      waves[at].group = at / together;
      ++groups[at / together].waves;
    }
  }

  /// Stops once the waves have made `each` passes on average, or if none can
  /// go on.
  void run(size_t each) {
    while (passes < each * waves.size()) {
      Wave *chosen = nullptr;
      Bound start{never};
      // Of equals, the oldest goes first.
      for (Wave &wave : waves)
        if (Bound bound = earliest(wave);
            bound.cycle < start.cycle ||
            (chosen && bound.cycle == start.cycle &&
             wave.priority > chosen->priority)) {
          chosen = &wave;
          start = bound;
        }
      if (!chosen)
        return;
      issue(*chosen, start);
    }
  }

  /// Cycles of the matrix unit.
  double busy = 0;
  std::array<double, waitCauses> idle{};
  /// When all that was issued is done.
  double finish = 0;

private:
  Bound earliest(const Wave &wave) const {
    if (wave.next == steps.size())
      return {never};
    Bound bound = wave.ready;
    Kind kind = steps[wave.next].kind;
    if (kind == Kind::Matrix)
      bound.raise({matrixFree, WaitCause::Valu});
    if (kind == Kind::Matrix || kind == Kind::Valu)
      bound.raise({valuFree, WaitCause::Valu});
    if (kind == Kind::Salu)
      bound.raise({saluFree, WaitCause::Salu});
    if (kind == Kind::AwaitBarrier && wave.signals) {
      const Group &group = groups[wave.group];
      auto [arrived, latest] = group.barriers[wave.signals - 1];
      bound.raise({arrived < group.waves ? never : latest + barrierLatency,
                   WaitCause::Barrier});
    }
    return bound;
  }

  void issue(Wave &wave, Bound start) {
    const Step &step = steps[wave.next];
    double now = start.cycle;
    // An idle spell is put down to whatever held up the step that ends it.
    if (now > accounted) {
      idle[static_cast<size_t>(start.cause)] += now - accounted;
      accounted = now;
    }
    occupy(wave, step, now);
    for (Registers result : step.writes)
      std::fill_n(&wave.written[result.first], result.count,
                  now + step.latency);
    wave.priority = step.priority.value_or(wave.priority);
    wave.ready = {now + step.issue, causeOf(step.kind)};
    finish = std::max({finish, wave.ready.cycle, matrixFree});
    if (++wave.next == steps.size()) {
      ++passes;
      if (!repeats)
        return;
      wave.next = 0;
    }
    awaitInputs(wave, steps[wave.next]);
  }

  void occupy(Wave &wave, const Step &step, double now) {
    auto complete = [&](double cycle) {
      std::vector<Bound> &queue =
          wave.accesses[static_cast<size_t>(step.queue)];
      Bound done{cycle, causeOf(step.kind)};
      if (!queue.empty())
        done.raise(queue.back());
      queue.push_back(done);
      finish = std::max(finish, cycle);
    };
    switch (step.kind) {
    case Kind::Matrix:
      accounted = matrixFree = now + step.holds;
      valuFree = now + std::min(step.holds, pipeline.matrixHoldsValu);
      busy += step.holds;
      break;
    case Kind::Valu:
      valuFree = now + step.holds;
      break;
    case Kind::Salu:
      saluFree = now + step.holds;
      break;
    case Kind::Lds:
      ldsFree = std::max(ldsFree, now) +
                sharers * step.bytes / pipeline.ldsBytesPerCycle;
      complete(ldsFree + ldsLatency);
      break;
    case Kind::Memory:
      pathFree =
          std::max(pathFree, now) +
          sharers * step.bytes / (pipeline.pathBytesPerCycle * fit.pathShare);
      complete(pathFree + fit.memoryCycles);
      break;
    case Kind::ScalarLoad:
      complete(now + scalarLatency);
      break;
    case Kind::Signal: {
      std::vector<Barrier> &barriers = groups[wave.group].barriers;
      barriers.resize(std::max(barriers.size(), ++wave.signals));
      Barrier &barrier = barriers[wave.signals - 1];
      barrier = {barrier.arrived + 1, now};
      break;
    }
    case Kind::Internal:
    case Kind::AwaitBarrier:
      break;
    }
  }

  static void awaitInputs(Wave &wave, const Step &step) {
    for (Registers source : step.reads)
      for (double cycle :
           std::span(wave.written).subspan(source.first, source.count))
        wave.ready.raise({cycle, step.kind == Kind::Salu ? WaitCause::Salu
                                                         : WaitCause::Valu});
    for (auto [queue, left] : step.limits)
      if (const std::vector<Bound> &accesses =
              wave.accesses[static_cast<size_t>(queue)];
          accesses.size() > left)
        wave.ready.raise(accesses[accesses.size() - 1 - left]);
  }

  const Pipeline &pipeline;
  const Calibration &fit;
  std::span<const Step> steps;
  bool repeats;
  std::vector<Wave> waves;
  std::vector<Group> groups;
  /// The unit's waves for each one here.
  double sharers;
  size_t passes = 0;
  double matrixFree = 0, valuFree = 0, saluFree = 0, ldsFree = 0, pathFree = 0;
  double accounted = 0;
};

} // namespace

LoopTiming runLoop(const Pipeline &pipeline, const Calibration &fit,
                   Occupancy occupancy, std::span<const Step> trip) {
  // Enough to fill the deepest prefetch, and a whole number of its periods.
  size_t trips = trip.size() > 400 ? 4 : 12;
  Simd simd(pipeline, fit, occupancy, trip, true);
  simd.run(trips);
  simd.busy = 0;
  simd.idle = {};
  simd.run(2 * trips);

  double all = std::reduce(simd.idle.begin(), simd.idle.end(), simd.busy);
  LoopTiming timing{.busy = simd.busy / all};
  for (size_t cause = 0; cause < waitCauses; ++cause)
    timing.waits[cause] = simd.idle[cause] / all;
  // Waves advance unevenly, so trips are counted by their matrix work.
  for (const Step &step : trip)
    if (step.kind == Kind::Matrix)
      timing.cycles += step.holds * occupancy.wavesPerSimd() / timing.busy;
  return timing;
}

double runOnce(const Pipeline &pipeline, const Calibration &fit,
               Occupancy occupancy, std::span<const Step> steps) {
  Simd simd(pipeline, fit, occupancy, steps, false);
  simd.run(1);
  return simd.finish;
}

} // namespace kernelgen::timing
