//===- Visibility.cpp - What a workgroup publishes and may see ------------===//

#include "Visibility.h"

#include "Workgroup.h"

#include <utility>

namespace kernelgen::emu {
namespace {

void advance(Progress &progress, const Progress &to) {
  for (unsigned counter = 0; counter < counterCount; ++counter)
    progress[counter] = std::max(progress[counter], to[counter]);
}

bool readsAtomically(const Instruction &instruction) {
  const MemoryUse &use = instruction.memory;
  return use.mayBeAtomic && use.kind != MemoryUse::Kind::Store;
}

} // namespace

Visibility::Visibility(const Dispatch &dispatch, unsigned waves, bool isOnOneCu)
    : dispatch(dispatch), arch(dispatch.program.arch),
      history(dispatch.history), isOnOneCu(isOnOneCu),
      canOrder(std::ranges::any_of(dispatch.program.code(), readsAtomically)),
      waves(canOrder ? waves : 0) {}

void Visibility::reset(Turn newTurn) {
  turn = newTurn;
  hasTurn = false;
  hasInvalidatedScalars = false;
  releaseCount = latestRelease = 0;
  writesSeen.clear();
  listed.clear();
  noteWork();
  arriving = published = {std::vector<Progresses>(waves.size()),
                          std::vector<Progress>(waves.size())};
  for (WaveState &state : waves) {
    state.view = published;
    state.reads.clear();
    state.writeBacks.clear();
    for (auto &queues : state.unreleased)
      for (auto &queue : queues)
        queue.clear();
  }
}

void Visibility::awaitTurn() {
  if (!std::exchange(hasTurn, true))
    dispatch.turns.await(turn);
}

Visibility::View &Visibility::settle(const Wave &wave) {
  WaveState &state = waves[wave.id];
  View &view = state.view;
  const Progress &retired = wave.scoreboard.retired();
  view.waves[wave.id].finished = retired;
  auto isDone = [&](const auto &pending) {
    return pending.sequence <= retired[unsigned(pending.counter)];
  };
  std::erase_if(state.reads, [&](const auto &read) {
    if (isDone(read))
      view.seen = history.releases.join(view.seen, read.effect);
    return isDone(read);
  });
  std::erase_if(state.writeBacks, [&](const auto &writeBack) {
    for (size_t id = 0; id < waves.size() && isDone(writeBack); ++id)
      advance(view.waves[id].writtenBack, writeBack.effect[id]);
    return isDone(writeBack);
  });
  return view;
}

void Visibility::apply(const Wave &wave, const CacheOperation &operation) {
  hasInvalidatedScalars |= operation.invalidatesScalar;
  if (!canOrder)
    return;
  View &view = settle(wave);
  if (operation.writesBack && operation.counter) {
    view.ahead[wave.id] = wave.scoreboard.issued();
    waves[wave.id].writeBacks.push_back(
        {*operation.counter, view.ahead[wave.id][unsigned(*operation.counter)],
         view.ahead});
  }
  if (operation.invalidatesOuter)
    view.outer = view.seen;
  // These refill from the outer caches, with whatever those still hold.
  if (operation.invalidatesInner)
    view.inner = view.outer;
  if (operation.invalidatesScalar)
    view.scalar = view.outer;
}

void Visibility::merge(View &into, const View &from) {
  for (size_t id = 0; id < waves.size(); ++id) {
    advance(into.waves[id].finished, from.waves[id].finished);
    advance(into.waves[id].writtenBack, from.waves[id].writtenBack);
    advance(into.ahead[id], from.ahead[id]);
  }
  if (!from.seen)
    return;
  auto join = [&](Knowledge View::*member) {
    into.*member = history.releases.join(into.*member, from.*member);
  };
  join(&View::seen);
  join(&View::outer);
  join(&View::scalar);
  if (isOnOneCu)
    join(&View::inner);
}

void Visibility::arrive(const Wave &wave) {
  if (!canOrder)
    return;
  View &view = settle(wave);
  // LLVM's model has no wait before a barrier where a unit's accesses keep
  // their order, and still lets another wave release them.
  bool keepsOrder = isOnOneCu && !arch.hasStoreCounter;
  view.ahead[wave.id] =
      keepsOrder ? wave.scoreboard.issued() : wave.scoreboard.retired();
  if (!arch.hasL2PerDie)
    view.waves[wave.id].finished = view.ahead[wave.id];
  merge(arriving, view);
}

void Visibility::completeBarrier() {
  if (canOrder)
    published = arriving;
}

void Visibility::passBarrier(const Wave &wave) {
  if (canOrder)
    merge(waves[wave.id].view, published);
}

void Visibility::noteAccess(const Wave &wave, Stamp stamp, u64 sequence) {
  if (!canOrder)
    return;
  const MemoryUse &use = wave.current->memory;
  bool isDirty =
      arch.hasL2PerDie && use.kind != MemoryUse::Kind::Load && !use.isCoherent;
  waves[wave.id].unreleased[unsigned(use.counter)][isDirty].push_back(
      {use.counter, sequence, stamp});
}

Knowledge Visibility::release(const Wave &wave) {
  const View &view = settle(wave);
  bool coversAny = false;
  for (size_t id = 0; id < waves.size(); ++id)
    for (unsigned counter = 0; counter < counterCount; ++counter)
      for (bool isDirty : {false, true}) {
        const auto &[finished, writtenBack] = view.waves[id];
        u64 last =
            std::max(writtenBack[counter], isDirty ? 0 : finished[counter]);
        auto &queue = waves[id].unreleased[counter][isDirty];
        for (; !queue.empty() && queue.front().sequence <= last;
             queue.pop_front()) {
          history.recordOf(queue.front().effect).release = releaseCount + 1;
          coversAny = true;
        }
      }
  if (coversAny)
    latestRelease = history.releases.single(turn.workgroup, ++releaseCount);
  return history.releases.join(latestRelease, view.seen);
}

void Visibility::learn(const Wave &wave, u64 sequence, Knowledge knowledge) {
  settle(wave);
  waves[wave.id].reads.push_back(
      {wave.current->memory.counter, sequence, knowledge});
}

bool Visibility::knows(Knowledge knowledge, const AccessRecord &record) {
  if (!knowledge || !record.release)
    return false;
  constexpr size_t maxListed = 64;
  if (!listed.contains(knowledge)) {
    if (listed.size() == maxListed)
      listed.clear();
    listed.emplace(knowledge, history.releases.list(knowledge));
  }
  return listed[knowledge][record.workgroup] >= record.release;
}

std::string_view Visibility::whyUnordered(const Wave &wave, Stamp earlier) {
  if (!canOrder)
    return "no atomic orders the two";
  if (writesSeen.contains(earlier & ~stampBytes))
    return {};
  const AccessRecord &record = history.recordOf(earlier);
  const MemoryUse &use = wave.current->memory;
  const View &view = settle(wave);
  if (!record.release)
    return arch.hasL2PerDie
               ? "no release covers that: a write-back, a wait and then an "
                 "atomic write, at the device's scope"
               : "no release covers that: a wait and then an atomic write, at "
                 "the device's scope";
  if (!knows(view.seen, record))
    return "this wave has not acquired that: it takes an atomic read of the "
           "release, at the device's scope, and a wait";
  if (use.kind == MemoryUse::Kind::Store || use.isCoherent ||
      record.instruction->memory.kind == MemoryUse::Kind::Load)
    return {};
  if (use.counter == Counter::Scalar)
    return knows(view.scalar, record)
               ? ""
               : "a scalar load may find old data, as its cache was not "
                 "invalidated after the acquire";
  return knows(view.inner, record)
             ? ""
             : "it may find old data, as the caches were not invalidated after "
               "the acquire";
}

void Visibility::notePoll(Wave &wave, u64 address) {
  if (polled.insert(address).second)
    return;
  ++repeatedPolls;
  lastPoll = wave.current;
  wave.state = Wave::State::Sleeping;
}

void Visibility::noteWork() {
  hasWorked = true;
  repeatedPolls = 0;
  if (!polled.empty())
    polled = {};
}

void Visibility::resume() {
  repeatedPolls = 0;
  hasWorked = false;
}

} // namespace kernelgen::emu
