//===- ProductSchedules.cpp - Each target's tiles for products ------------===//
//
// These follow from each target's registers, shared memory and matrix unit.
// None has been timed on AMD hardware.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Kit/Selector.h"

#include "kernelgen/Kit/Arithmetic.h"

namespace kernelgen {
namespace {

constexpr std::string_view
    decode = "bound by reading weights: the least rows, and many workgroups",
    few = "still bound by weights, which one row tile reads once",
    medium = "bound by the matrix unit, but a larger tile would be half empty",
    large = "bound by the matrix unit: the fewest loads for each product",
    deep = "K is deep, and the grid covers the device";

// Rows hold: tile, waves, slots, band, read ahead.
const ScheduleRow cdna3[] = {
    {{{16, 64, 128}, {1, 2}, 1, 1}, 12, decode},
    {{{64, 128, 64}, {2, 2}, 1, 1}, 56, few},
    {{{128, 128, 64}, {2, 2}, 1, 4, true}, 384, medium},
    {{{256, 256, 64}, {2, 2}, 1, 4, true}, std::nullopt, large},
};

const ScheduleRow cdna4[] = {
    {{{16, 64, 128}, {1, 2}, 4, 1}, 12, decode},
    {{{64, 128, 64}, {2, 2}, 3, 1}, 56, few},
    {{{128, 128, 64}, {2, 2}, 2, 4, true}, 384, medium},
    {{{256, 256, 64}, {2, 4}, 2, 4, true}, std::nullopt, large},
};

// Operands take twice the registers of RDNA4's, and twice the reads.
const ScheduleRow rdna3[] = {
    {{{16, 64, 64}, {1, 2}, 1, 1}, 12, decode},
    {{{64, 64, 64}, {2, 2}, 1, 1}, 56, few},
    {{{128, 128, 32}, {2, 4}, 1, 4}, 384, medium},
    {{{256, 128, 32}, {4, 2}, 1, 4}, std::nullopt, large},
};

const ScheduleRow rdna4[] = {
    {{{16, 64, 64}, {1, 2}, 1, 1}, 12, decode},
    {{{64, 64, 64}, {2, 2}, 1, 1}, 56, few},
    {{{128, 128, 32}, {2, 2}, 1, 4}, std::nullopt, large},
};

const ScheduleRow cdna5[] = {
    {{{16, 64, 128}, {1, 2}, 4, 1}, 12, decode},
    {{{64, 128, 128}, {2, 2}, 3, 1, true}, 56, few},
    {{{128, 128, 128}, {2, 2}, 2, 4, true}, 384, medium},
    {{{256, 256, 128}, {2, 2}, 2, 4, true}, std::nullopt, large},
};

// These also hold the atom, are persistent, and were timed on an H100.
const ScheduleRow hopper[] = {
    {{{16, 128, 128}, {1, 4}, 4, 1, false, 8, 1}, 12, decode},
    {{{64, 128, 128}, {4, 1}, 4, 1, false, 64, 1}, 56, few},
    {{{128, 256, 64}, {8, 1}, 4, 16, false, 64, 1}, std::nullopt, large},
};

// 16-bit experts on an H100. A second row tile reads the weights again, so
// until the matrix unit is the bound, one block holds any expert's rows.
const Rule hopperExperts[] = {
    {.schedule = hopper[0].schedule, .reason = decode, .mostRows = 12},
    {.schedule = hopper[1].schedule, .reason = few, .mostRows = 24},
    {.schedule = {{128, 128, 128}, {8, 1}, 3, 1, false, 64, 1},
     .reason = few,
     .mostRows = 104,
     .suffix = "_once"},
    {.schedule = {{128, 256, 64}, {8, 1}, 4, 1, false, 64, 1, 1, 2},
     .reason = "still bound by weights, which a pair of workgroups reads once",
     .mostRows = 192,
     .suffix = "_paired"},
    {.schedule = hopper[2].schedule, .reason = large},
};

// INT8 GEMM on RDNA. The tiles and their thresholds are those that
// comfy-kitchen measured there, with its own kernels.
using enum Rule::Grid;
const Rule rdnaInt8[] = {
    {.schedule = {{16, 64, 128}, {1, 2}, 1, 1},
     .reason = decode,
     .mostRows = 8},
    {.schedule = {{256, 128, 128}, {4, 2}, 1, 4},
     .reason = "K is very deep, and at least twice N or the grid is even",
     .chip = "gfx1151",
     .leastRows = 512,
     .leastCols = 128,
     .leastDepth = 14336,
     .grid = CoverEvenly},
    {.schedule = {{128, 128, 128}, {4, 4}, 1, 4},
     .reason = "K is deep, and more waves make up for a thin grid",
     .leastRows = 65,
     .leastCols = 65,
     .leastDepth = 4096,
     .grid = CoverThinly,
     .suffix = "_thin"},
    // RDNA4's smaller operands let half as many waves hold the tile, which
    // saves a quarter of the reads from LDS.
    {.schedule = {{128, 128, 128}, {2, 2}, 1, 4},
     .reason = deep,
     .family = Family::Rdna4,
     .leastRows = 65,
     .leastCols = 65,
     .leastDepth = 4096,
     .isTight = true,
     .grid = Cover},
    {.schedule = {{128, 128, 128}, {4, 2}, 1, 4},
     .reason = deep,
     .leastRows = 65,
     .leastCols = 65,
     .leastDepth = 4096,
     .grid = Cover},
    {.schedule = {{128, 128, 64}, {4, 2}, 1, 4},
     .reason = "K is shallow, and the grid covers the device",
     .leastRows = 65,
     .leastCols = 65,
     .grid = Cover},
    {.schedule = {{64, 64, 128}, {2, 2}, 1, 4},
     .reason = "K is deep, but larger tiles would not cover the device",
     .leastDepth = 2048},
    {.schedule = {{64, 64, 64}, {2, 2}, 1, 4},
     .reason = "K is shallow, and larger tiles would not cover the device"},
};

/// On Hopper, where the first rule is for the fewest rows and the next
/// takes 64.
void fitToFewRows(std::vector<Rule> &rules, const ProductShape &shape,
                  const Arithmetic &arithmetic) {
  Schedule &least = rules.front().schedule;
  // Twice the rows cost a dense layer no more unpacking. Experts keep a tile
  // that is wide enough to quantise its results.
  if (shape.routing ? arithmetic.scalesBlocks() : arithmetic.unpacks()) {
    Rule taller = rules.front();
    taller.schedule.tile.m *= 2;
    *taller.mostRows *= 2;
    taller.schedule.slots =
        std::min<int64_t>(5, (arithmetic.arch.sharedBytes - 4096) /
                                 arithmetic.slotBytes(taller.schedule));
    taller.maySplit = !shape.routing;
    rules.insert(rules.begin() + 1, taller);
  } else if (!shape.routing && shape.kind.matrices == 1) {
    // More tiles mostly cover the device with no split, and one workgroup of a
    // unit reads while the other ends its tile.
    least.tile.n = 64;
    least.waves = {1, 4};
    least.slots = arithmetic.scalesBlocks() ? 8 : 5;
    least.persistent = 2;
  }
}

} // namespace

std::vector<Rule> productRules(const Architecture &arch,
                               const ProductShape &shape) {
  if (shape.kind.type == DataType::I8 &&
      (arch.family == Family::Rdna3 || arch.family == Family::Rdna4))
    return {std::begin(rdnaInt8), std::end(rdnaInt8)};
  if (arch.family == Family::Hopper && shape.routing &&
      shape.kind.format == Format::Plain)
    return {std::begin(hopperExperts), std::end(hopperExperts)};
  std::vector<Rule> rules;
  for (auto [schedule, rows, reason] : productSchedules(arch, shape.kind)) {
    // Unlike an expert's, a GEMM's rows are known, and may fill the tile.
    if (rows && !shape.routing)
      rows = schedule.tile.m;
    // Arithmetic on codes or scales slows a step, so each SIMD takes a part.
    if (Arithmetic arithmetic(shape.kind, arch);
        arch.vendor == Vendor::Amd && schedule.isDecode() &&
        shape.kind.matrices == 1 &&
        (arithmetic.unpacks() || arithmetic.scalesBlocks()))
      schedule.waves[Col] = 4;
    rules.push_back({.schedule = schedule,
                     .reason = reason,
                     .mostRows = rows,
                     .races = !schedule.isDecode()});
  }
  if (arch.family == Family::Hopper)
    fitToFewRows(rules, shape, {shape.kind, arch});
  return rules;
}

std::span<const ScheduleRow> productSchedules(Family family) {
  switch (family) {
  case Family::Cdna2:
  case Family::Cdna3:
    return cdna3;
  case Family::Cdna4:
    return cdna4;
  case Family::Cdna5:
    return cdna5;
  case Family::Rdna3:
    return rdna3;
  case Family::Rdna4:
    return rdna4;
  case Family::Hopper:
    return hopper;
  }
  return {};
}

} // namespace kernelgen
