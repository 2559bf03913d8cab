//===- GpuSearch.cpp - Timing candidates, and checking the winner ---------===//

#include "Rounds.h"
#include "kernelgen/Measure/Record.h"

#include <list>

namespace kernelgen {
namespace {

constexpr size_t finalists = 3;
/// The last round has this many times the iterations.
constexpr int64_t finalRounds = 4;

/// The best estimates that are still to be timed at a size.
std::vector<Candidate> untimed(const Search &search,
                               const TuningResults &results, int64_t size) {
  int64_t timed = std::ranges::count_if(results, [&](const auto &result) {
    return result.size == size && result.basis == Basis::Measured &&
           !result.candidate.isDefault();
  });
  std::vector<Candidate> left;
  for (const TuningResult &result : contenders(results, size, Basis::Estimated))
    if (timed + std::ssize(left) < search.limits.top &&
        (search.tools.build || search.isBuilt(result.candidate)))
      left.push_back(result.candidate);
  return left;
}

bool isFinishedOnGpu(const TuningResults &results, int64_t size) {
  std::map<int64_t, Winner> winners = findWinners(results);
  return winners.contains(size) && winners[size].isFinished() &&
         winners[size].best.basis == Basis::Measured;
}

/// A candidate, loaded and ready to time.
struct Entrant {
  Entrant(const Search &search, const Candidate &candidate, Device &device,
          const Recorder *lender = nullptr)
      : bundle(Bundle::open(search.folderOf(candidate))),
        recorder(device, lender), program(bundle, bundle.target(""), recorder) {
  }

  Bundle bundle;
  Recorder recorder;
  Program program;
  TimedStep launches;
};

/// The search at one size, in the process that holds the GPU. What fails while
/// a candidate is announced is held against that candidate.
class Contest {
public:
  /// Results are for `size`, and the calls have `callSize`.
  Contest(const Search &search, const Announce &announce, Device &device,
          GpuQueue &queue, int64_t size, int64_t callSize)
      : search(search), announce(announce), device(device), queue(queue),
        size(size), callSize(callSize),
        problem(problemFromJson(search.key.problem)),
        standard(search, {}, device) {
    blameNobody();
    // This also leaves the inputs on the device, for every other candidate.
    if (Verdict verdict = check(standard); !verdict.passed())
      failCheck("the default is wrong at size ", callSize, ": ",
                verdict.failure());
  }

  /// Even with no time left, it settles on the best so far. Returns the
  /// default's result, which is not yet final.
  TuningResult run(double deadline) {
    Timer timer = timerFor(1);
    for (const Candidate &candidate : untimed(search, results(), size)) {
      if (search.limits.elapsed() >= deadline)
        break;
      if (!search.isBuilt(candidate))
        continue;
      std::list<Entrant> entrants;
      TimedStep launches = enter(candidate, entrants);
      Timing timing = timer.time({&launches, 1}).front();
      blameNobody();
      search.record({timing.median
                         ? timed(candidate, Standing::Tried, timing)
                         : dropped(candidate, Standing::Failed,
                                   "the GPU's events gave it no time")});
    }
    while (true)
      if (std::optional<TuningResult> ofDefault = holdFinal())
        return *ofDefault;
  }

  bool keepsUp(const Candidate &candidate) {
    constexpr double noise = 0.005;
    std::list<Entrant> entrants;
    std::array steps{enter(candidate, entrants), standard.launches};
    std::vector<Timing> timings = timerFor(finalRounds).time(steps);
    blameNobody();
    return timings[0].median && timings[1].median &&
           *timings[0].median <= *timings[1].median * (1 + noise);
  }

private:
  TuningResults results() const { return search.database.read(search.key); }

  void blameNobody() const {
    announce("", checkPatience * search.limits.timeout);
  }

  void blame(const Candidate &candidate, double timeouts) const {
    announce(strCat(size, ' ', candidate.name()),
             timeouts * search.limits.timeout);
  }

  Timer timerFor(int64_t rounds) const {
    TimingMethod method = search.limits.method;
    method.iterations = std::min(rounds * method.iterations, maxIterations);
    return {device, queue, method,
            peaksOf(search.key.arch, queue.facts()).cacheBytes};
  }

  TuningResult timed(const Candidate &candidate, Standing standing,
                     const Timing &timing) const {
    return {size, candidate, Basis::Measured, standing, timing.median};
  }

  TuningResult dropped(const Candidate &candidate, Standing standing,
                       const std::string &why) const {
    search.say(
        strCat("size ", size, ": dropped ", candidate.name(), ": ", why));
    return {size, candidate, Basis::Measured, standing, std::nullopt, why};
  }

  CallContents contentsFor(const Entrant &entrant) const {
    return problem.reference()->contentsOf(
        entrant.program.dispatcher(),
        problem.reference()->workloadToTune(callSize));
  }

  void findLaunches(Entrant &entrant, const CallContents &contents) const {
    entrant.launches = entrant.recorder.last(
        planCall(entrant.program.dispatcher(), problem, contents)
            .stages.size());
  }

  Verdict check(Entrant &entrant) const {
    CallContents contents = contentsFor(entrant);
    Verdict verdict = checkContents(entrant.program, problem, contents, 0);
    if (verdict.passed())
      findLaunches(entrant, contents);
    return verdict;
  }

  /// Runs a candidate once, unchecked, on the default's tensors.
  TimedStep enter(const Candidate &candidate, std::list<Entrant> &entrants) {
    blame(candidate, 1);
    Entrant &entrant =
        entrants.emplace_back(search, candidate, device, &standard.recorder);
    CallContents contents = contentsFor(entrant);
    Invocation(entrant.program, contents.sizes, {.poisonWorkspace = false})
        .run();
    findLaunches(entrant, contents);
    return entrant.launches;
  }

  std::optional<std::string> verify(const Candidate &candidate) const {
    bool isKnown = wasVerified(results(), candidate, Basis::Measured);
    blame(candidate, checkPatience);
    Entrant entrant(search, candidate, device, &standard.recorder);
    if (Verdict verdict = check(entrant); !verdict.passed())
      return verdict.failure();
    return isKnown ? std::nullopt
                   : findFault(search, entrant.bundle, entrant.recorder);
  }

  /// The fastest few take turns with the default, so that all share the drift
  /// of the clock. Returns the default's result, or nothing if the winner turns
  /// out to be wrong.
  std::optional<TuningResult> holdFinal() {
    TuningResults best = contenders(results(), size, Basis::Measured);
    std::erase_if(best, [&](const TuningResult &result) {
      return !search.isBuilt(result.candidate);
    });
    best.resize(std::min(best.size(), finalists));
    std::list<Entrant> entrants;
    std::vector<TimedStep> steps;
    for (const TuningResult &result : best)
      steps.push_back(enter(result.candidate, entrants));
    steps.push_back(standard.launches);
    blameNobody();
    std::vector<Timing> timings = timerFor(finalRounds).time(steps);
    if (!std::ranges::all_of(timings, [](auto &t) { return t.median > 0; }))
      internalError("the GPU's events gave no time at size ", size);

    TuningResults finals{timed({}, Standing::Tried, timings.back())};
    auto fastest = std::ranges::min_element(timings, {}, &Timing::median);
    if (beats(*fastest->median, *timings.back().median, Basis::Measured)) {
      const Candidate &winner = best[fastest - timings.begin()].candidate;
      std::optional<std::string> fault = verify(winner);
      blameNobody();
      if (fault) {
        search.record({dropped(winner, Standing::Wrong, *fault)});
        return std::nullopt;
      }
      finals.push_back(timed(winner, Standing::Final, *fastest));
      finals.back().leastSize = size;
    }
    search.record(finals);
    search.say(strCat("size ", size, ": ", finals.back().candidate.name(),
                      " takes ", formatFixed(*finals.back().seconds * 1e6, 1),
                      " us"));
    return finals.front();
  }

  const Search &search;
  const Announce &announce;
  Device &device;
  GpuQueue &queue;
  int64_t size, callSize;
  Problem problem;
  Entrant standard;
};

std::vector<int64_t> sizesLeft(const Search &search) {
  TuningResults results = search.database.read(search.key);
  std::vector<int64_t> left;
  for (int64_t size : search.sizes)
    if (!isFinishedOnGpu(results, size) ||
        !untimed(search, results, size).empty())
      left.push_back(size);
  return left;
}

/// A winner may well lose at a smaller size, most of all where the default
/// changes its plan. So it serves only down to where it is seen to keep up.
/// Returns whether the budget was enough.
bool findLeastSize(const Search &search, const Announce &announce,
                   Device &device, GpuQueue &queue, int64_t size) {
  std::map<int64_t, Winner> winners =
      findWinners(search.database.read(search.key));
  if (!winners.contains(size))
    return true;
  TuningResult winner = winners[size].best;
  if (winner.candidate.isDefault() || !search.isBuilt(winner.candidate))
    return true;
  for (int64_t fraction : {2, 4, 8}) {
    int64_t probe = size - size / fraction + 1;
    if (probe >= winner.leastSize)
      break;
    if (search.limits.elapsed() >= search.limits.budget)
      return false;
    if (Contest(search, announce, device, queue, size, probe)
            .keepsUp(winner.candidate)) {
      winner.leastSize = probe;
      search.record({winner});
      search.say(strCat("size ", size, ": it keeps up down to ", probe));
      break;
    }
  }
  return true;
}

/// Each size gets an equal share of the time that is left.
void holdContests(const Search &search, std::span<const int64_t> sizes,
                  const Announce &announce) {
  std::unique_ptr<Device> device = search.tools.openDevice();
  std::unique_ptr<GpuQueue> queue = openQueue(apiOf({search.key.arch}), 0);
  for (; !sizes.empty(); sizes = sizes.subspan(1)) {
    double now = search.limits.elapsed();
    if (now >= search.limits.budget)
      return;
    int64_t size = sizes.front();
    TuningResult standard =
        Contest(search, announce, *device, *queue, size, size)
            .run(now + (search.limits.budget - now) / sizes.size());
    standard.standing = Standing::Final;
    if (findLeastSize(search, announce, *device, *queue, size) &&
        isRanked(search, size) &&
        untimed(search, search.database.read(search.key), size).empty())
      search.record({standard});
  }
}

/// Those that the contests at these sizes will need.
std::vector<Candidate> entrantsAt(const Search &search,
                                  std::span<const int64_t> sizes) {
  TuningResults results = search.database.read(search.key);
  std::set<Candidate> needed;
  for (int64_t size : sizes) {
    needed.insert({{}});
    for (const Candidate &candidate : untimed(search, results, size))
      needed.insert(candidate);
    TuningResults timed = contenders(results, size, Basis::Measured);
    for (size_t place = 0; place < std::min(timed.size(), finalists); ++place)
      needed.insert(timed[place].candidate);
  }
  return {needed.begin(), needed.end()};
}

} // namespace

bool Search::settleOnGpu() const {
  std::vector<int64_t> left = sizesLeft(*this);
  build(entrantsAt(*this, left), (limits.elapsed() + limits.budget) / 2);
  std::set<std::string> blamed;
  while (!left.empty()) {
    Ending ending = runIsolated(
        [&](const Announce &announce) { holdContests(*this, left, announce); });
    if (!ending.error)
      break;
    if (ending.step.empty() || !blamed.insert(ending.step).second)
      throw Error(*ending.error);
    for (const TuningResult &result : database.read(key)) {
      if (strCat(result.size, ' ', result.candidate.name()) != ending.step)
        continue;
      say(strCat("size ", result.size, ": dropped ", result.candidate.name(),
                 ": ", ending.error->what()));
      // One that had a time has failed its final or its check.
      record({{result.size, result.candidate, Basis::Measured,
               result.basis == Basis::Measured ? Standing::Wrong
                                               : Standing::Failed,
               std::nullopt, ending.error->what()}});
      left.erase(left.begin(), std::ranges::find(left, result.size));
    }
  }
  return sizesLeft(*this).empty();
}

} // namespace kernelgen
