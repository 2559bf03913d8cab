//===- History.cpp - What a launch has done to its tensors ----------------===//

#include "History.h"

#include <algorithm>
#include <unordered_set>

namespace kernelgen::emu {

constexpr u64 maxRecords = u64{1} << 24;

Knowledge Releases::single(u64 workgroup, u32 number) {
  nodes.push_back({workgroup, number});
  return nodes.size() - 1;
}

Knowledge Releases::join(Knowledge a, Knowledge b) {
  auto [older, newer] = std::minmax(a, b);
  if (!older || older == newer || nodes[newer].a == older ||
      nodes[newer].b == older)
    return newer;
  nodes.push_back({.a = a, .b = b});
  return nodes.size() - 1;
}

Releases::Latest Releases::list(Knowledge knowledge) const {
  Latest latest;
  std::unordered_set<Knowledge> seen{0};
  for (std::vector work{knowledge}; !work.empty();) {
    Knowledge at = work.back();
    work.pop_back();
    if (!seen.insert(at).second)
      continue;
    const Node &node = nodes[at];
    if (node.number)
      latest[node.workgroup] = std::max(latest[node.workgroup], node.number);
    else
      work.insert(work.end(), {node.a, node.b});
  }
  return latest;
}

const Shadow &TensorHistory::shadowOf(const Region &region) {
  std::call_once(mapped, [&] {
    // Both ends may lie within a dword.
    u64 dwords = region.bytes / 4 + 2;
    pages =
        mapPages(3 * dwords * sizeof(Stamp), "the history of " + region.name);
    auto *stamps = reinterpret_cast<std::atomic<Stamp> *>(pages.get());
    shadow = {stamps, stamps + dwords,
              reinterpret_cast<Knowledge *>(stamps + 2 * dwords)};
  });
  return shadow;
}

History::History(std::span<const Region> regions)
    : regions(regions), tensors(regions.size()),
      records(
          mapPages(maxRecords * sizeof(AccessRecord), "a launch's history")) {}

Stamp History::add(const Instruction *instruction, u64 workgroup,
                   unsigned wave) {
  u64 index = recordCount.fetch_add(1, std::memory_order_relaxed);
  if (index >= maxRecords)
    return 0;
  Stamp stamp = index << stampShift;
  new (&recordOf(stamp)) AccessRecord{instruction, workgroup, wave, 0};
  return stamp;
}

} // namespace kernelgen::emu
