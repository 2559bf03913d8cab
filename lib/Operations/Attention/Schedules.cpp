//===- Schedules.cpp - Each target's tiles for attention ------------------===//
//
// A wave takes whole rows, so that softmax never crosses waves. Where the
// values are too wide for registers, several work items each take a part of
// them. No row for an AMD target has been timed.
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "kernelgen/Kit/KeySource.h"
#include "kernelgen/Support/Error.h"

#include <bit>

namespace kernelgen {
namespace {

struct Tiles {
  Family family;
  /// It also serves narrower heads.
  int64_t headDim;
  Schedule small, large;
};

using enum Family;

// Schedules hold: tile, waves, slots, band, read ahead, atom, persistent.
const Tiles table[] = {
    {Cdna3,
     64,
     {{64, 64, 64}, {4, 1}, 2, 8},
     {{256, 64, 64}, {8, 1}, 2, 8, false, 32}},
    {Cdna3,
     128,
     {{64, 64, 128}, {4, 1}, 1, 8},
     {{256, 64, 128}, {8, 1}, 2, 8, false, 32}},
    {Cdna3,
     192,
     {{64, 32, 128}, {4, 1}, 1, 8},
     {{256, 32, 128}, {8, 1}, 2, 8, false, 32}},
    {Cdna3, 256, {{64, 32, 256}, {4, 1}, 1, 8}, {{128, 32, 256}, {8, 1}, 2, 8}},
    {Cdna3, 512, {{64, 32, 256}, {4, 1}, 1, 8}, {{128, 32, 256}, {8, 1}, 1, 8}},
    {Cdna4,
     64,
     {{64, 64, 64}, {2, 1}, 2, 8, false, 32},
     {{256, 128, 64}, {8, 1}, 2, 8, false, 32}},
    {Cdna4,
     128,
     {{64, 32, 128}, {2, 1}, 2, 8, false, 32},
     {{256, 128, 128}, {8, 1}, 2, 8, false, 32}},
    {Cdna4,
     192,
     {{64, 32, 128}, {2, 1}, 2, 8, false, 32},
     {{256, 64, 128}, {8, 1}, 3, 8, false, 32}},
    {Cdna4, 256, {{64, 32, 256}, {4, 1}, 2, 8}, {{128, 64, 256}, {8, 1}, 2, 8}},
    {Cdna4, 512, {{64, 32, 256}, {4, 1}, 2, 8}, {{128, 32, 256}, {8, 1}, 2, 8}},
    {Rdna3, 64, {{64, 32, 64}, {4, 1}, 1, 8}, {{128, 64, 64}, {8, 1}, 2, 8}},
    {Rdna3, 128, {{64, 32, 128}, {4, 1}, 1, 8}, {{128, 32, 128}, {8, 1}, 1, 8}},
    {Rdna3, 192, {{64, 32, 64}, {4, 1}, 1, 8}, {{128, 32, 64}, {8, 1}, 1, 8}},
    {Rdna3, 256, {{64, 16, 64}, {4, 1}, 1, 8}, {{128, 32, 64}, {8, 1}, 1, 8}},
    {Rdna3, 512, {{32, 16, 64}, {2, 1}, 1, 8}, {{32, 16, 64}, {2, 1}, 1, 8}},
    {Rdna4, 64, {{64, 64, 64}, {4, 1}, 1, 8}, {{128, 64, 64}, {8, 1}, 2, 8}},
    {Rdna4, 128, {{64, 32, 128}, {4, 1}, 1, 8}, {{128, 64, 128}, {8, 1}, 1, 8}},
    {Rdna4, 192, {{64, 16, 128}, {4, 1}, 1, 8}, {{128, 32, 128}, {8, 1}, 1, 8}},
    {Rdna4, 256, {{64, 16, 128}, {4, 1}, 1, 8}, {{128, 32, 128}, {8, 1}, 1, 8}},
    {Rdna4, 512, {{64, 16, 64}, {4, 1}, 1, 8}, {{128, 16, 64}, {8, 1}, 1, 8}},
    {Cdna5, 64, {{64, 64, 64}, {4, 1}, 2, 8}, {{256, 128, 64}, {8, 1}, 2, 8}},
    {Cdna5,
     128,
     {{64, 64, 128}, {4, 1}, 2, 8},
     {{256, 128, 128}, {4, 1}, 2, 8, true}},
    {Cdna5, 192, {{64, 64, 128}, {4, 1}, 2, 8}, {{256, 64, 128}, {8, 1}, 2, 8}},
    {Cdna5, 256, {{64, 64, 256}, {4, 1}, 2, 8}, {{128, 64, 256}, {8, 1}, 2, 8}},
    {Cdna5, 512, {{64, 32, 256}, {4, 1}, 2, 8}, {{128, 32, 256}, {8, 1}, 2, 8}},
    {Hopper,
     64,
     {{64, 128, 64}, {4, 1}, 3, 8, false, 64, 1},
     {{128, 128, 64}, {8, 1}, 3, 8, false, 64, 1}},
    {Hopper,
     128,
     {{64, 128, 128}, {4, 1}, 2, 8, false, 64, 1},
     {{128, 128, 128}, {8, 1}, 2, 8, false, 64, 1}},
    {Hopper,
     192,
     {{64, 128, 128}, {4, 1}, 2, 8, false, 64, 1},
     {{128, 128, 128}, {8, 1}, 2, 8, false, 64, 1}},
    {Hopper,
     256,
     {{64, 64, 256}, {4, 1}, 2, 8, false, 64, 1},
     {{128, 64, 256}, {8, 1}, 2, 8, false, 64, 1}},
    {Hopper,
     512,
     {{64, 32, 256}, {4, 1}, 3, 8, false, 64, 1},
     {{128, 32, 256}, {8, 1}, 2, 8, false, 64, 1}},
};

/// Keys are the columns of one product and the depth of the other.
int64_t leastCols(const MatrixAtom &atom) {
  return std::max(atom.result.shape()[Col], atom.sliceDepth());
}

/// The columns of the one tile that would hold all values.
int64_t coverOfValues(const AttentionProblem &problem) {
  return std::max<int64_t>(std::bit_ceil<uint64_t>(problem.valueDim),
                           KeySource::granule);
}

/// A step's keys share a scale. AMD's integer instructions have one size.
void fitToCodes(Schedule &schedule) {
  schedule.tile.n = std::min(schedule.tile.n, keysOfScale);
  if (schedule.atom == 32)
    schedule.atom = 16;
}

} // namespace

std::vector<ScheduleRow> attentionSchedules(Family family,
                                            const AttentionProblem &problem) {
  // These two have the same registers, shared memory and matrix instructions.
  if (family == Cdna2)
    family = Cdna3;
  for (Tiles row : table) {
    if (row.family != family ||
        row.headDim < std::max(problem.headDim, coverOfValues(problem)))
      continue;
    for (Schedule *each : {&row.small, &row.large}) {
      each->tile.k = std::min(each->tile.k, coverOfValues(problem));
      if (problem.int8)
        fitToCodes(*each);
    }
    if (row.small.tile.m == row.large.tile.m)
      return {{row.large, std::nullopt, "no more queries fit"}};
    return {
        {row.small, row.large.tile.m / 2, "a larger tile would be half empty"},
        {row.large, std::nullopt,
         "the most queries for each read of the keys"}};
  }
  internalError("this target has no attention tiles for width ",
                problem.headDim);
}

Schedule parseAttentionSchedule(std::string_view text, const Target &target,
                                const AttentionProblem &problem) {
  constexpr int64_t mostRows = 512;
  Schedule s =
      readSchedule(text, [&](TileSize tile, std::optional<int64_t> atom) {
        std::vector<ScheduleRow> rows =
            attentionSchedules(target.arch().family, problem);
        Schedule near = (tile.m <= rows.front().schedule.tile.m ? rows.front()
                                                                : rows.back())
                            .schedule;
        near.waves[Row] = std::clamp<int64_t>(
            near.waves[Row] * tile.m / near.tile.m, 1, near.waves[Row]);
        near.tile = tile;
        near.atom = atom.value_or(near.atom);
        return near;
      });
  const MatrixAtom *atom = target.arch().findAtom(problem.type, s.atom);
  if (atom && (s.tile.m < atom->size() || s.tile.m > mostRows ||
               std::min(s.tile.n, s.tile.k) < leastCols(*atom) ||
               s.tile.n > mostRows || s.tile.k > coverOfValues(problem)))
    badInput("attention on ", target.chip().name, " cannot use the tile ",
             s.tile.str(), ": it takes ", atom->size(), " to ", mostRows,
             " queries, ", leastCols(*atom), " to ", mostRows, " keys, and ",
             leastCols(*atom), " to ", coverOfValues(problem),
             " columns of the values");
  if (s.waves[Col] != 1)
    badInput("attention cannot use ", s.waves[Row], "x", s.waves[Col],
             " waves: they may only divide the queries");
  if (problem.int8 && s.tile.n > keysOfScale)
    badInput("int8 attention takes at most ", keysOfScale,
             " keys at a time, which share a scale");
  if (problem.int8 && !target.arch().findAtom(DataType::I8, s.atom))
    badInput(target.chip().name, " has no int8 instruction of size ", s.atom);
  if (s.split > 1)
    badInput("attention takes no split");
  checkShape(s, target, problem.type, /*matrices=*/1);
  // The scores, the sums and any queries, as words.
  bool holdsQueries =
      target.arch().staging != Staging::Producer && problem.headDim <= 256;
  checkRegisters(s, target,
                 s.tile.m * (s.tile.n + s.tile.k +
                             (holdsQueries ? problem.headDim / 2 : 0)));
  return s;
}

} // namespace kernelgen
