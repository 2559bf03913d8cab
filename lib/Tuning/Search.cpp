//===- Search.cpp - Building, ranking and emulating candidates ------------===//

#include "Rounds.h"
#include "kernelgen/Measure/Record.h"
#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Hash.h"

#include <iostream>

namespace kernelgen {
namespace {

TuningResults estimate(const Search &search, const Candidate &candidate) {
  Bundle bundle = Bundle::open(search.folderOf(candidate));
  const TargetSpec &target = bundle.target("");
  Problem problem = problemFromJson(search.key.problem);
  Peaks peaks = peaksOf(target.arch, {.units = search.key.units});
  Dispatcher dispatcher(bundle.manifest(), target, peaks.units);
  TuningResults results;
  for (int64_t size : search.sizes) {
    try {
      PlannedCall call =
          planCall(dispatcher, problem,
                   problem.reference()->contentsOf(
                       dispatcher, problem.reference()->workloadToTune(size)));
      double seconds = 0;
      for (const Estimate &stage :
           estimateCall(search.tools.estimate, bundle, target, peaks, call))
        seconds += stage.seconds;
      results.push_back(
          {size, candidate, Basis::Estimated, Standing::Tried, seconds});
    } catch (const Error &error) {
      // A bundle of one schedule may serve fewer sizes than the default does.
      if (candidate.isDefault())
        throw;
      results.push_back({size, candidate, Basis::Estimated, Standing::Failed,
                         std::nullopt, error.what()});
    }
  }
  return results;
}

/// A failure outside any candidate's own step is not that candidate's fault.
bool buildEach(const Search &search, std::span<const Candidate> candidates,
               double seconds) {
  size_t done = 0;
  auto mayStart = [&](size_t index) {
    return candidates[index].isDefault() || search.limits.elapsed() < seconds;
  };
  auto work = [&](size_t index, const Announce &announce) {
    const Candidate &candidate = candidates[index];
    announce(candidate.name(), search.limits.timeout);
    if (!search.isBuilt(candidate))
      search.tools.build(candidate, search.folderOf(candidate));
    TuningResults results = estimate(search, candidate);
    announce("", checkPatience * search.limits.timeout);
    search.record(results);
  };
  auto ended = [&](size_t index, const Ending &ending) {
    const Candidate &candidate = candidates[index];
    if (ending.error && (ending.step.empty() || candidate.isDefault()))
      throw Error(*ending.error);
    TuningResults failures;
    if (ending.error) {
      for (int64_t size : search.sizes)
        failures.push_back({size, candidate, Basis::Estimated, Standing::Failed,
                            std::nullopt, ending.error->what()});
      search.record(failures);
    }
    search.say(strCat(++done, '/', candidates.size(),
                      ending.error ? " dropped " : " built ", candidate.name(),
                      ending.error ? strCat(": ", ending.error->what()) : ""));
  };
  runIsolated(candidates.size(), usableCores(), mayStart, work, ended);
  return done == candidates.size();
}

/// This file is there while a size lacks some estimates. It goes with the
/// candidates to the machine that times them.
std::filesystem::path unrankedMark(const Search &search, int64_t size) {
  return search.folderOf({}).concat(strCat(".unranked-at-", size));
}

/// Records it as final, wrong or failed.
void checkInEmulator(const Search &search, TuningResult result) {
  if (!wasVerified(search.database.read(search.key), result.candidate,
                   Basis::Estimated)) {
    search.say("checking " + result.candidate.name());
    Ending ending = runIsolated([&](const Announce &announce) {
      announce("", checkPatience * search.limits.timeout);
      if (!search.isBuilt(result.candidate))
        search.tools.build(result.candidate, search.folderOf(result.candidate));
      if (std::optional<std::string> fault =
              findFault(search, Bundle::open(search.folderOf(result.candidate)),
                        *search.tools.openDevice()))
        failCheck(*fault);
    });
    if (ending.error) {
      bool isWrong = ending.error->kind() == ErrorKind::CheckFailed;
      search.say(strCat("dropped ", result.candidate.name(), ": ",
                        ending.error->what()));
      return search.record({{result.size, result.candidate, Basis::Estimated,
                             isWrong ? Standing::Wrong : Standing::Failed,
                             std::nullopt, ending.error->what()}});
    }
  }
  result.standing = Standing::Final;
  search.record({result});
}

} // namespace

double SearchLimits::elapsed() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

bool isRanked(const Search &search, int64_t size) {
  return !std::filesystem::exists(unrankedMark(search, size));
}

TuningResults contenders(const TuningResults &results, int64_t size,
                         Basis basis) {
  std::set<Candidate> wrong = wrongCandidates(results);
  TuningResults found;
  for (const TuningResult &result : results)
    if (result.size == size && result.basis == basis && result.seconds &&
        !result.candidate.isDefault() && !wrong.contains(result.candidate))
      found.push_back(result);
  std::ranges::sort(found, {}, [](const TuningResult &result) {
    return std::tie(result.seconds, result.candidate);
  });
  return found;
}

std::optional<std::string> findFault(const Search &search, const Bundle &bundle,
                                     Device &device) {
  const TargetSpec &target = bundle.target("");
  if (std::vector hazards = search.tools.findHazards(bundle, target);
      !hazards.empty())
    return hazards.front();
  Program program(bundle, target, device);
  for (const Trial &trial :
       verifyPlans(program, problemFromJson(search.key.problem), 0))
    if (!trial.verdict.passed())
      return trial.verdict.failure();
  return std::nullopt;
}

bool wasVerified(const TuningResults &results, const Candidate &candidate,
                 Basis basis) {
  return std::ranges::any_of(results, [&](const TuningResult &result) {
    return result.candidate == candidate && result.basis == basis &&
           result.standing == Standing::Final;
  });
}

std::filesystem::path Search::folderOf(const Candidate &candidate) const {
  constexpr size_t digits = 16;
  return folder /
         sha256(strCat(key.arch, key.problem, key.compiler, candidate.name()))
             .substr(0, digits);
}

bool Search::isBuilt(const Candidate &candidate) const {
  return std::filesystem::exists(folderOf(candidate) / "manifest.json");
}

void Search::record(const TuningResults &results) const {
  database.add({{key, results}});
}

void Search::say(const std::string &text) const {
  std::cerr << strCat('[', formatFixed(limits.elapsed(), 1), " s] ", text,
                      '\n');
}

bool Search::rank(std::span<const Candidate> candidates, double seconds) const {
  std::set<std::pair<Candidate, int64_t>> known;
  for (const TuningResult &result : database.read(key))
    known.emplace(result.candidate, result.size);
  std::vector<Candidate> left;
  for (const Candidate &candidate : candidates)
    if (!std::ranges::all_of(sizes, [&](int64_t size) {
          return known.contains({candidate, size});
        }))
      left.push_back(candidate);
  for (int64_t size : sizes)
    writeFile(unrankedMark(*this, size), "");
  if (!buildEach(*this, left, seconds))
    return false;
  for (int64_t size : sizes)
    std::filesystem::remove(unrankedMark(*this, size));
  return true;
}

bool Search::build(std::span<const Candidate> candidates,
                   double seconds) const {
  std::vector<Candidate> left;
  for (const Candidate &candidate : candidates)
    if (tools.build && !isBuilt(candidate))
      left.push_back(candidate);
  return buildEach(*this, left, seconds);
}

bool Search::settleInEmulator() const {
  bool finished = true;
  for (int64_t size : sizes) {
    for (bool isSettled = false; !isSettled;) {
      TuningResults results = database.read(key);
      auto standard = std::ranges::find_if(results, [&](const auto &result) {
        return result.size == size && result.candidate.isDefault();
      });
      if (standard == results.end() || !standard->seconds)
        break;
      // Only a GPU can finish what one began.
      if (standard->basis == Basis::Measured) {
        finished &= standard->standing == Standing::Final;
        break;
      }
      TuningResults ranked = contenders(results, size, Basis::Estimated);
      isSettled =
          ranked.empty() || ranked[0].standing == Standing::Final ||
          !beats(*ranked[0].seconds, *standard->seconds, Basis::Estimated);
      if (isSettled) {
        standard->standing = Standing::Final;
        if (isRanked(*this, size))
          record({*standard});
      } else if (limits.elapsed() < limits.budget) {
        checkInEmulator(*this, ranked[0]);
      } else {
        return false;
      }
    }
  }
  return finished;
}

} // namespace kernelgen
