//===- Turns.cpp - The order in which workgroups run ----------------------===//

#include "Turns.h"

#include <numeric>
#include <random>

namespace kernelgen::emu {

Turns::Turns(u64 workgroups, u64 seed) : count(workgroups) {
  std::mt19937_64 random(seed);
  offset = random() % count;
  for (stride = random() % count; std::gcd(stride, count) != 1;)
    ++stride;
}

u64 Turns::shuffled(u64 number) const {
  return (static_cast<__uint128_t>(number) * stride + offset) % count;
}

std::optional<Turn> Turns::start() {
  std::scoped_lock lock(mutex);
  if (next == count || isCancelled)
    return std::nullopt;
  while (nextInGrid && started.contains(*nextInGrid))
    ++*nextInGrid;
  Turn turn{next, nextInGrid ? (*nextInGrid)++ : shuffled(next)};
  running.insert(next++);
  return turn;
}

void Turns::await(Turn turn) {
  std::unique_lock lock(mutex);
  stopped.wait(
      lock, [&] { return running.empty() || *running.begin() >= turn.number; });
}

void Turns::stop(Turn turn) {
  std::scoped_lock lock(mutex);
  running.erase(turn.number);
  stopped.notify_all();
}

void Turns::stopShuffling() {
  std::scoped_lock lock(mutex);
  if (nextInGrid)
    return;
  nextInGrid = 0;
  for (u64 number = 0; number < next; ++number)
    started.insert(shuffled(number));
}

void Turns::cancel() {
  std::scoped_lock lock(mutex);
  isCancelled = true;
}

} // namespace kernelgen::emu
