//===- Choices.cpp - What to try, and what won ----------------------------===//

#include "kernelgen/Tuning/Choices.h"

#include "kernelgen/Reference/Reference.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

/// A schedule's text as its numbers, so that a new field needs no change here.
struct Fields {
  explicit Fields(const std::string &text) {
    std::istringstream items(text);
    for (std::string item; std::getline(items, item, ',');) {
      std::istringstream parts(item);
      auto &[name, numbers] = list.emplace_back();
      std::getline(parts, name, '=');
      for (int64_t number = 0; parts >> number; parts.ignore())
        numbers.push_back(number);
    }
  }

  std::string str() const {
    std::string text;
    for (const auto &[name, numbers] : list) {
      text += strCat(text.empty() ? "" : ",", name);
      for (const int64_t &number : numbers)
        text += strCat(&number == numbers.data() ? '=' : 'x', number);
    }
    return text;
  }

  std::vector<std::pair<std::string, std::vector<int64_t>>> list;
};

std::vector<int64_t> neighboursOf(const std::string &field, int64_t value) {
  if (value == 0)
    return {1};
  if (field == "ahead")
    return {0};
  if (field == "slots")
    return {value + 1, value - 1};
  if (field == "band")
    return {value * 4, value / 4};
  return {value * 2, value / 2};
}

std::vector<std::string> variationsOf(const std::string &schedule) {
  const Fields base(schedule);
  std::vector<std::string> varied;
  for (size_t field = 0; field < base.list.size(); ++field) {
    const auto &[name, numbers] = base.list[field];
    for (size_t axis = 0; axis < numbers.size(); ++axis) {
      for (int64_t value : neighboursOf(name, numbers[axis])) {
        if (value == 0 && name != "ahead" && name != "persistent")
          continue;
        Fields changed = base;
        changed.list[field].second[axis] = value;
        // The compiler knows better which waves and slots suit another tile.
        if (name == "tile")
          std::erase_if(changed.list, [](const auto &other) {
            return other.first != "tile" && other.first != "band";
          });
        varied.push_back(changed.str());
      }
    }
  }
  return varied;
}

/// The greatest size that the winner at `size` does not speak for.
int64_t floorOf(const std::map<int64_t, Winner> &winners, int64_t size) {
  auto at = winners.find(size);
  return std::max({size / 2, at->second.best.leastSize - 1,
                   at == winners.begin() ? 0 : std::prev(at)->first});
}

} // namespace

std::vector<Candidate> listCandidates(const Problem &problem,
                                      const TargetSpec &built) {
  std::vector<Candidate> candidates{{}};
  auto offer = [&](const Candidate &candidate) {
    if (!std::ranges::count(candidates, candidate))
      candidates.push_back(candidate);
  };
  for (const KernelSpec &kernel : built.kernels)
    if (!kernel.schedule.empty())
      offer({kernel.schedule});
  std::vector<Candidate> bases(candidates.begin() + 1, candidates.end());

  const Declaration &operation = problem.declaration();
  bool hasExp2 = operation.listParameters().find("exp2") != nullptr;
  if (hasExp2 && bases.empty())
    offer({"", "guarded"});
  if (hasExp2)
    for (const Candidate &base : bases)
      for (const char *arm : {"fast", "guarded"})
        offer({base.schedule, arm});
  for (const Candidate &base : bases)
    for (const std::string &schedule : variationsOf(base.schedule))
      offer({schedule});
  // A schedule's text leaves out a split of 1.
  if (std::ranges::count(operation.scheduleFields, "split"))
    for (const Candidate &base : bases)
      if (base.schedule.find("split") == std::string::npos)
        for (const char *split : {",split=2", ",split=4"})
          offer({base.schedule + split});
  return candidates;
}

std::vector<int64_t> sizesToTune(const Problem &problem) {
  std::vector<int64_t> sizes;
  for (int64_t size = problem.reference()->leastSizeToTune(); size <= 4096;
       size *= 2)
    sizes.push_back(size);
  return sizes;
}

bool beats(double seconds, double defaultSeconds, Basis basis) {
  return seconds < defaultSeconds * (basis == Basis::Measured ? 0.98 : 0.85);
}

std::set<Candidate> wrongCandidates(const TuningResults &results) {
  std::set<Candidate> wrong;
  for (const TuningResult &result : results)
    if (result.standing == Standing::Wrong)
      wrong.insert(result.candidate);
  return wrong;
}

std::map<int64_t, Winner> findWinners(const TuningResults &results) {
  std::map<int64_t, Winner> winners;
  for (const TuningResult &result : results)
    if (result.seconds && result.candidate.isDefault())
      winners[result.size] = {result, result};
  std::set<Candidate> wrong = wrongCandidates(results);
  for (const TuningResult &result : results) {
    if (result.standing != Standing::Final || !winners.contains(result.size) ||
        wrong.contains(result.candidate))
      continue;
    auto &[best, standard] = winners[result.size];
    if (result.basis == standard.basis && result.seconds < best.seconds &&
        beats(*result.seconds, *standard.seconds, result.basis))
      best = result;
  }
  std::erase_if(winners, [](const auto &entry) {
    return entry.second.best.standing != Standing::Final;
  });
  return winners;
}

const Winner *winnerFor(const std::map<int64_t, Winner> &winners,
                        int64_t size) {
  auto next = winners.lower_bound(size);
  return next != winners.end() && size > floorOf(winners, next->first)
             ? &next->second
             : nullptr;
}

Expr predicateFor(const Problem &problem,
                  const std::map<int64_t, Winner> &winners, int64_t size) {
  std::optional<Expr> all;
  for (const Expr &extent : problem.reference()->extents()) {
    Expr isNear = extent > floorOf(winners, size) && extent <= size;
    all = all ? *all && isNear : isNear;
  }
  return *all;
}

} // namespace kernelgen
