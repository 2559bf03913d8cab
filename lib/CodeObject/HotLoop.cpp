//===- HotLoop.cpp - Finds the main matrix loop ---------------------------===//

#include "kernelgen/CodeObject/HotLoop.h"

#include "Flow.h"
#include "kernelgen/CodeObject/Route.h"
#include "kernelgen/Support/Error.h"

#include "llvm/ADT/StringExtras.h"

#include <queue>

namespace kernelgen {
namespace {

using llvm::StringRef;
using Kind = unsigned InstructionMix::*;

/// Reads "_MxNxK" and an optional "_Bb" from the name; 0 for other kinds.
uint64_t matrixFlops(StringRef name) {
  if (!startsWithAny(name, {"v_mfma", "v_smfmac", "v_wmma", "v_swmmac"}))
    return 0;
  uint64_t flops = 0;
  for (StringRef part : llvm::split(name, '_')) {
    uint64_t first = 0, n = 0, k = 0;
    if (part.consumeInteger(10, first))
      continue;
    if (part == "b")
      flops *= first;
    else if (part.consume_front("x") && !part.consumeInteger(10, n) &&
             part.consume_front("x") && !part.consumeInteger(10, k))
      flops = 2 * first * n * k;
  }
  return flops;
}

Kind classify(StringRef name) {
  if (matrixFlops(name))
    return &InstructionMix::matrix;
  if (startsWithAny(name, {"s_nop", "v_nop", "s_delay_alu", "s_setprio"}))
    return &InstructionMix::nop;
  if (name.starts_with("s_wait"))
    return &InstructionMix::wait;
  if (name.starts_with("s_barrier"))
    return &InstructionMix::barrier;
  if (name.starts_with("tensor_"))
    return &InstructionMix::tdm;
  if (name.starts_with("ds_"))
    return &InstructionMix::lds;
  if (startsWithAny(name,
                    {"global_", "buffer_", "flat_", "scratch_", "cluster_"}))
    return &InstructionMix::global;
  if (name.starts_with("v_"))
    return &InstructionMix::valu;
  if (name.starts_with("s_"))
    return &InstructionMix::salu;
  return &InstructionMix::undecoded;
}

struct Node {
  Kind kind;
  uint64_t flops;
  Successors successors;
};

std::vector<Node> buildGraph(std::span<const DecodedInstruction> code) {
  std::vector<Node> nodes;
  for (size_t at = 0; at < code.size(); ++at) {
    StringRef name = code[at].mnemonic();
    nodes.push_back(
        {classify(name), matrixFlops(name), successorsOf(code, at)});
  }
  return nodes;
}

/// The forward path from `first` to `last` with the most matrix work, then the
/// fewest instructions. It is empty if there is no such path.
std::vector<size_t> cheapestPath(std::span<const Node> nodes, size_t first,
                                 size_t last) {
  struct Path {
    /// Flops and negated length, so that greater is better.
    std::pair<int64_t, int64_t> merit{-1, 0};
    size_t previous = noInstruction;
  };
  std::vector<Path> best(last - first + 1);
  best.front().merit = {0, 0};
  for (size_t at = first; at < last; ++at) {
    auto [flops, length] = best[at - first].merit;
    if (flops < 0)
      continue;
    Path step{{flops + nodes[at].flops, length - 1}, at};
    for (size_t to : {nodes[at].successors.next, nodes[at].successors.target})
      if (to > at && to <= last && step.merit > best[to - first].merit)
        best[to - first] = step;
  }

  std::vector<size_t> path;
  if (best.back().merit.first >= 0)
    for (size_t at = last; at != noInstruction; at = best[at - first].previous)
      path.push_back(at);
  std::ranges::reverse(path);
  return path;
}

HotLoop tally(std::span<const Node> nodes, std::span<const size_t> path) {
  HotLoop trip;
  for (size_t at : path) {
    ++(trip.mix.*nodes[at].kind);
    ++trip.instructions;
    trip.flops += nodes[at].flops;
  }
  return trip;
}

/// What lies between `from` and `to`, without either; empty if nothing does.
std::vector<size_t> shortestLink(std::span<const DecodedInstruction> code,
                                 std::span<const Node> nodes,
                                 std::span<const size_t> from,
                                 std::span<const size_t> to) {
  constexpr size_t lastResort = 1 << 20;
  // The length so far, an instruction, and the one before it.
  using Step = std::tuple<size_t, size_t, size_t>;
  std::priority_queue<Step, std::vector<Step>, std::greater<>> steps;
  for (size_t at : from)
    steps.emplace(0, at, at);
  std::vector<size_t> previous(nodes.size(), noInstruction), link;
  while (!steps.empty()) {
    auto [length, at, before] = steps.top();
    steps.pop();
    if (previous[at] != noInstruction)
      continue;
    previous[at] = before;
    if (std::ranges::binary_search(to, at)) {
      for (at = before; previous[at] != at; at = previous[at])
        link.push_back(at);
      break;
    }
    auto [next, target] = nodes[at].successors;
    bool skips = code[at].mnemonic() == "s_cbranch_execz";
    if (next != noInstruction)
      steps.emplace(length + 1, next, at);
    if (target != noInstruction)
      steps.emplace(length + (skips ? lastResort : 1), target, at);
  }
  std::ranges::reverse(link);
  return link;
}

} // namespace

std::optional<HotLoop> findHotLoop(std::span<const DecodedInstruction> code) {
  std::vector<Node> nodes = buildGraph(code);
  std::optional<HotLoop> hottest;
  // Loops are met in the order of their ends, so one holds another exactly when
  // it starts no later than the latest start seen so far.
  std::optional<size_t> latestStart;
  for (size_t last = 0; last < nodes.size(); ++last) {
    size_t first = nodes[last].successors.target;
    if (first >= last || (latestStart && first <= *latestStart))
      continue;
    HotLoop loop = tally(nodes, cheapestPath(nodes, first, last));
    if (!loop.flops)
      continue;
    latestStart = first;
    loop.start = code[first].address;
    loop.end = code[last].address;
    const InstructionMix &mix = loop.mix;
    loop.overhead =
        1e6 *
        (loop.instructions - mix.matrix - mix.wait - mix.barrier - mix.nop) /
        static_cast<double>(loop.flops);
    if (!hottest || std::pair(loop.flops, hottest->instructions) >
                        std::pair(hottest->flops, loop.instructions))
      hottest = loop;
  }
  return hottest;
}

Route findRoute(std::span<const DecodedInstruction> code) {
  std::vector<Node> nodes = buildGraph(code);
  std::vector<size_t> ends;
  for (size_t at = 0; at < code.size(); ++at)
    if (code[at].mnemonic() == "s_endpgm")
      ends.push_back(at);
  auto indexOf = [&](uint64_t address) {
    return std::ranges::find(code, address, &DecodedInstruction::address) -
           code.begin();
  };

  Route route;
  if (std::optional<HotLoop> loop = findHotLoop(code)) {
    route.trip = cheapestPath(nodes, indexOf(loop->start), indexOf(loop->end));
    route.before = shortestLink(code, nodes, std::array{size_t{0}}, route.trip);
    if (route.trip.front() != 0)
      route.before.insert(route.before.begin(), 0);
    route.after = shortestLink(code, nodes, route.trip, ends);
    return route;
  }
  if (std::ranges::none_of(nodes, &Node::flops))
    for (Node &node : nodes)
      node.flops = node.kind == &InstructionMix::global;
  for (size_t end : ends)
    if (std::vector<size_t> path = cheapestPath(nodes, 0, end);
        route.trip.empty() ||
        tally(nodes, path).flops > tally(nodes, route.trip).flops)
      route.trip = std::move(path);
  return route;
}

uint64_t matrixFlopsOf(const DecodedInstruction &instruction) {
  return matrixFlops(instruction.mnemonic());
}

std::string InstructionMix::str() const {
  return strCat(matrix, '/', valu, '/', salu, '/', lds, '/', global + tdm, '/',
                wait + barrier + nop);
}

} // namespace kernelgen
