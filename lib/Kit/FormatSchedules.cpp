//===- FormatSchedules.cpp - The tables' tiles, fitted to a format --------===//
//
// A row of a table was chosen for the bytes that it moves and holds. So a
// narrower format takes as many bytes of K in each step, and then gives up what
// its scales, second sums or unpacking leave no room for.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Kit/Arithmetic.h"

#include "kernelgen/Support/Math.h"

namespace kernelgen {
namespace {

const MatrixAtom &atomOf(const Schedule &s, const Arithmetic &arithmetic) {
  return *arithmetic.arch.findAtom(arithmetic.factors, s.atom);
}

/// The K from which on nothing is fetched in the slow way.
int64_t leastGoodDepth(const Schedule &s, const Arithmetic &arithmetic) {
  int64_t depth = std::max({int64_t{32}, arithmetic.leastDepth(),
                            atomOf(s, arithmetic).sliceDepth()});
  while (arithmetic.fetchesBScales() && arithmetic.copiesWholeWords() &&
         arithmetic.bScaleBytes(depth) < 4)
    depth *= 2;
  return depth;
}

bool hasRegisters(const Schedule &s, const Arithmetic &arithmetic) {
  const Architecture &arch = arithmetic.arch;
  auto [needed, available] = registerBudget(s, arch, arithmetic.words(s));
  if (!arithmetic.unpacks())
    return needed <= available;
  // A warpgroup unpacks a whole step at once. Others need room to work on
  // a few fragments.
  const MatrixAtom &atom = atomOf(s, arithmetic);
  int64_t unpacked =
      atom.isWarpgroup()
          ? s.tile.n * s.tile.k / 2 / (s.waveCount() * arch.waveSize)
          : 64 + 2 * std::max(atom.operand.registerCount(), 8U);
  return needed + unpacked <= available;
}

Schedule fitToFormat(Schedule s, const Arithmetic &arithmetic) {
  const Architecture &arch = arithmetic.arch;
  constexpr int64_t mostSlots = 8;
  bool hasProducer = arch.staging == Staging::Producer;
  if (hasProducer && arithmetic.unpacks())
    s.atom = arch.atoms.back().size();
  // One wave on a SIMD cannot unpack as fast as the weights arrive. With block
  // scales, the wider tile holds a whole block of results, and quantises it.
  bool isWide = arithmetic.unpacks() || arithmetic.scalesBlocks();
  if (hasProducer && isWide && s.isDecode()) {
    s.tile.n *= 2;
    s.waves[Col] *= 2;
  }
  // CDNA's largest tile. Vector arithmetic cannot reach sums in the second
  // file, and leaves no room to read ahead. Nibbles need that file, as their
  // scales take registers too.
  if (arch.hasAccumulatorFile && s.tile.m * s.tile.n == 256 * 256) {
    s.readAhead = !arithmetic.unpacks() && !arithmetic.sumsTwice;
    if (!s.readAhead)
      s.waves = {2, 4};
    else if (packingOf(arithmetic.a) > 1)
      s.waves = {2, 2};
  }
  // Waves that share weights would each unpack them.
  if (arithmetic.unpacks() && s.tile.n >= 32 * s.waveCount())
    s.waves = {1, s.waveCount()};
  // In decode, the weights are all that moves.
  s.tile.k *= 4 / (s.isDecode() ? arithmetic.bBytes(2) : arithmetic.aBytes(2));
  if (arithmetic.unpacks())
    s.tile.k = std::min(s.tile.k, mostUnpackedDepth);
  s.tile.k = arithmetic.scalesBlocks()
                 ? arithmetic.leastDepth()
                 : std::max(s.tile.k, leastGoodDepth(s, arithmetic));

  if (hasProducer && s.isDecode())
    s.slots = isWide ? mostSlots / 2 : mostSlots;
  int64_t fewestSlots = arch.staging == Staging::Registers ? 1 : 2;
  while (true) {
    // Waves share their peaks through shared memory.
    int64_t scratch = arithmetic.format.activations.reach
                          ? s.tile.m * s.waves[Col] * 4 * 4
                          : 0;
    bool hasMemory =
        s.slots * arithmetic.slotBytes(s) + scratch <= arch.sharedBytes;
    if (hasMemory && hasRegisters(s, arithmetic))
      return s;
    if (!hasMemory && s.slots > fewestSlots) {
      --s.slots;
      continue;
    }
    Axis axis = s.tile.n > s.tile.m && s.tile.n > 64 ? Col : Row;
    int64_t &extent = axis == Row ? s.tile.m : s.tile.n;
    extent /= 2;
    const MatrixAtom &atom = atomOf(s, arithmetic);
    int64_t eachWave = atom.result.shape()[axis] / atom.leastWaves()[axis];
    s.waves[axis] =
        std::min(s.waves[axis], extent / (eachWave * (axis == Col ? 2 : 1)));
  }
}

} // namespace

std::vector<ScheduleRow> productSchedules(const Architecture &arch,
                                          ProductKind kind) {
  Arithmetic arithmetic(kind, arch);
  std::vector<ScheduleRow> rows;
  for (ScheduleRow row : productSchedules(arch.family)) {
    if (arithmetic.b != Coding::None)
      row.schedule = fitToFormat(row.schedule, arithmetic);
    // A tile that has shrunk to the height of an earlier one replaces it.
    while (!rows.empty() && rows.back().schedule.tile.m >= row.schedule.tile.m)
      rows.pop_back();
    rows.push_back(row);
  }
  return rows;
}

Schedule fitToDepth(Schedule schedule, int64_t depth, const Architecture &arch,
                    ProductKind kind) {
  Arithmetic arithmetic(kind, arch);
  int64_t least = leastGoodDepth(schedule, arithmetic);
  int64_t &k = schedule.tile.k;
  // In decode, bytes in flight matter and idle products do not.
  auto worthHalving = [&] {
    if (schedule.isDecode())
      return depth <= k / 2;
    return 8 * roundUp(depth, k / 2) <= 7 * roundUp(depth, k);
  };
  while (k > least && worthHalving())
    k /= 2;

  // So short a product is mostly its stores, which a second workgroup hides.
  // The tile that was widened for block scales would leave no room for one.
  constexpr int64_t fewSteps = 4, halfOfShared = 96 * 1024;
  if (schedule.persistent && schedule.isDecode() && arithmetic.scalesBlocks() &&
      depth <= fewSteps * k) {
    schedule.tile.n /= 2;
    schedule.waves[Col] /= 2;
  }
  int64_t slots = halfOfShared / arithmetic.slotBytes(schedule);
  if (schedule.persistent && schedule.waveCount() == 4 &&
      depth <= fewSteps * k && slots > 2) {
    schedule.persistent = 2;
    schedule.slots = std::min(slots, fewSteps);
  }
  return schedule;
}

Schedule fitToGather(Schedule schedule, int64_t indexBytes,
                     const Architecture &arch, ProductKind kind) {
  // What the descriptors of two operands and their scales leave.
  constexpr int64_t spareBytes = 64, mostWaves = 8;
  Arithmetic arithmetic(kind, arch);
  if (arch.staging == Staging::TensorMover && arithmetic.fetchesAScales())
    while (schedule.tile.m / schedule.waveCount() * indexBytes > spareBytes &&
           schedule.waveCount() < mostWaves) {
      schedule.waves[Row] *= 2;
      // With half of the registers, only nibbles leave room for two slices.
      schedule.readAhead &= packingOf(arithmetic.a) > 1;
    }
  return schedule;
}

} // namespace kernelgen
