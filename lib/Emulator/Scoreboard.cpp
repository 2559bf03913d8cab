//===- Scoreboard.cpp - A wave's memory operations in flight --------------===//

#include "Scoreboard.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>

namespace kernelgen::emu {

std::string registerName(unsigned index) {
  if (index == sgpr::exec || index == sgpr::vcc)
    return index == sgpr::exec ? "EXEC" : "VCC";
  return index < sgpr::count ? strCat('s', index)
                             : strCat('v', index - sgpr::count);
}

void Scoreboard::reset(unsigned allocatedVgprs) {
  issuedCounts = retiredCounts = {};
  for (auto &queue : loads)
    queue.clear();
  loadsInFlight = 0;
  vgprs = allocatedVgprs;
  auto *unallocated = std::fill_n(busy.begin(), sgpr::count + vgprs, 0);
  std::fill(unallocated, busy.end(), 1);
}

void Scoreboard::expect(Counter counter, Registers registers,
                        const Instruction &load) {
  loads[unsigned(counter)].push_back(
      {issuedCounts[unsigned(counter)], registers, &load});
  ++loadsInFlight;
  for (unsigned i = 0; i < registers.count; ++i)
    ++busy[registers.first + i];
}

u64 Scoreboard::wait(Counter counter, u64 left) {
  // Scalar loads return in any order, so only zero proves that one is done.
  if (counter == Counter::Scalar && left)
    return 0;
  u64 issued = issuedCounts[unsigned(counter)];
  u64 &retired = retiredCounts[unsigned(counter)];
  u64 before = retired;
  retired = std::max(retired, issued - std::min(issued, left));
  auto &queue = loads[unsigned(counter)];
  for (; !queue.empty() && queue.front().sequence <= retired;
       queue.pop_front()) {
    --loadsInFlight;
    for (unsigned i = 0; i < queue.front().registers.count; ++i)
      --busy[queue.front().registers.first + i];
  }
  return retired - before;
}

void Scoreboard::waitForAll() {
  for (unsigned counter = 0; counter < counterCount; ++counter)
    wait(Counter(counter), 0);
}

void Scoreboard::diagnose(Registers used,
                          std::optional<Counter> loadedBy) const {
  unsigned end = used.first + used.count;
  if (end > sgpr::count + vgprs)
    failCheck("it uses ", registerName(end - 1), ", but the kernel allocates ",
              vgprs, " vector registers");
  for (unsigned index = 0; index < counterCount; ++index) {
    auto counter = Counter(index);
    if (loadedBy == counter)
      continue;
    for (const auto &[sequence, loaded, instruction] : loads[index]) {
      unsigned first = std::max(used.first, loaded.first);
      if (first < std::min(end, loaded.first + loaded.count) &&
          unsigned(used.half) & unsigned(loaded.half))
        failCheck("missing wait: it uses ", registerName(first),
                  ", but no wait has covered the load ", *instruction);
    }
  }
}

} // namespace kernelgen::emu
