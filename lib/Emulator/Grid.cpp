//===- Grid.cpp - Runs the workgroups of a launch -------------------------===//

#include "Grid.h"

#include <list>
#include <thread>
#include <utility>

namespace kernelgen::emu {
namespace {

/// Each holds its registers and LDS.
constexpr size_t maxWaiting = 1024;

class GridRunner {
public:
  explicit GridRunner(const Dispatch &dispatch)
      : dispatch(dispatch), program(dispatch.program),
        totals(program.code().size()) {}

  std::vector<EmulatorCounts> run(u64 workgroups) {
    u64 threads = dispatch.options.threads
                      ? dispatch.options.threads
                      : std::thread::hardware_concurrency();
    {
      std::vector<std::jthread> helpers;
      for (u64 left = std::min(threads, workgroups); left > 1; --left)
        helpers.emplace_back([this] { work(); });
      work();
    }
    if (failure)
      std::rethrow_exception(failure);
    finishWaiting();
    checkCounters();
    if (dispatch.options.warn)
      warnOfLiberties();
    return totals;
  }

private:
  std::string describeKernel() const {
    return strCat("kernel ", program.kernel.name, " on ", program.processor);
  }

  void warnOfLiberties() const {
    auto warn = [&](const auto &...parts) {
      dispatch.options.warn(strCat(describeKernel(), ": ", parts...));
    };
    if (program.arch.hasIdsInTtmps && dispatch.shape.grid[2] > 1 &&
        bitField(program.kernel.descriptor.rsrc2, 8, 2) == 1)
      warn("its descriptor does not ask for the workgroup's z, which it was "
           "given all the same");
    for (auto [liberty, instruction] : liberties.taken)
      warn(*instruction, ' ', liberty);
  }

  bool acquires() const {
    return std::ranges::any_of(program.code(), [&](const Instruction &each) {
      auto operation = CacheOperation::parse(each.text, program.arch);
      return operation && operation->invalidatesOuter;
    });
  }

  void checkCounters() {
    if (dispatch.history.counters.empty())
      return;
    bool guardsData = acquires();
    for (const auto &[address, counter] : dispatch.history.counters) {
      u64 end = 0;
      std::memcpy(&end, counter.bytes.data(), counter.bytes.size());
      if (end == counter.start)
        continue;
      if (counter.isSetUp)
        failCheck(describeKernel(), ": dirty counter: ", *counter.firstAdd,
                  " counts at ", Hex{address}, " from ", Hex{counter.start},
                  ", which the launch put there, but the next launch will "
                  "find ",
                  Hex{end});
      if (guardsData)
        liberties.note(liberty::dirtyCounter, counter.firstAdd);
    }
  }

  void collect(const Workgroup &workgroup) {
    std::scoped_lock lock(mutex);
    for (size_t i = 0; i < totals.size(); ++i)
      totals[i] += workgroup.counts()[i];
    for (auto [liberty, instruction] : workgroup.liberties().taken)
      liberties.note(liberty, instruction);
  }

  /// Lets the others run, where a workgroup may wait for them.
  void setAside(std::unique_ptr<Workgroup> workgroup) {
    std::scoped_lock lock(mutex);
    if (!dispatch.options.warn)
      workgroup->failWaiting(
          "it waits for another workgroup, which a GPU need not start before "
          "this one ends");
    if (waiting.size() == maxWaiting)
      workgroup->failWaiting(strCat("it waits for another workgroup, as do ",
                                    maxWaiting, " more, which is the limit"));
    waiting.push_back(std::move(workgroup));
    dispatch.turns.stopShuffling();
  }

  void finishWaiting() {
    while (!waiting.empty()) {
      bool anyWorked = false;
      for (auto at = waiting.begin(); at != waiting.end();) {
        Workgroup &workgroup = **at;
        anyWorked |= workgroup.resume();
        if (workgroup.isWaiting()) {
          ++at;
          continue;
        }
        collect(workgroup);
        at = waiting.erase(at);
      }
      if (!anyWorked)
        waiting.front()->failWaiting(
            "deadlock: it waits for memory that no workgroup changes");
    }
  }

  void work() {
    std::unique_ptr<Workgroup> workgroup;
    while (std::optional<Turn> turn = dispatch.turns.start()) {
      try {
        if (!workgroup)
          workgroup = std::make_unique<Workgroup>(dispatch);
        workgroup->run(*turn);
        if (workgroup->isWaiting())
          setAside(std::exchange(workgroup, nullptr));
      } catch (...) {
        dispatch.turns.cancel();
        std::scoped_lock lock(mutex);
        if (!failure || turn->number < failedTurn) {
          failedTurn = turn->number;
          failure = std::current_exception();
        }
      }
      dispatch.turns.stop(*turn);
    }
    if (workgroup)
      collect(*workgroup);
  }

  const Dispatch &dispatch;
  const Program &program;
  std::mutex mutex;
  std::exception_ptr failure;
  u64 failedTurn = 0;
  std::list<std::unique_ptr<Workgroup>> waiting;
  std::vector<EmulatorCounts> totals;
  Liberties liberties;
};

} // namespace

std::vector<EmulatorCounts> runGrid(const Program &program,
                                    const EmulatorOptions &options,
                                    const LaunchShape &shape,
                                    std::span<const Region> regions) {
  u64 workgroups = u64{shape.grid[0]} * shape.grid[1] * shape.grid[2];
  Turns turns(workgroups, options.seed);
  History history(regions);
  Dispatch dispatch{program, options, shape, regions, turns, history};
  return GridRunner(dispatch).run(workgroups);
}

} // namespace kernelgen::emu
