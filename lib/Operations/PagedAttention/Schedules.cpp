//===- Schedules.cpp - Each target's tiles over pages ---------------------===//
//
// Taller tiles are those of dense attention. No choice for an AMD target has
// been timed.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "Operations/Attention/Core.h"
#include "Operations/Attention/Kernel.h"
#include "kernelgen/Support/Error.h"

#include <bit>

namespace kernelgen {
namespace {

/// A lane's registers for each of sums, and keys on their way to shared memory.
constexpr int64_t mostWords = 64;

/// The sizes of one problem's tiles on one target.
class Fitter {
public:
  Fitter(const Architecture &arch, const PagedProblem &problem)
      : arch(arch), p(problem),
        keyCols(llvm::alignTo(p.attention.headDim, KeySource::granule)) {}

  Schedule decode(int64_t rows) const;
  std::optional<Schedule> latentDrafts() const;
  /// Takes keys from the tile until it fits.
  std::optional<Schedule> fit(Schedule schedule) const;
  int64_t sharedBytes(const Schedule &s, int64_t querySlots = 1) const;
  int64_t leastKeys(const Schedule &s) const;

private:
  bool hasProducer() const { return arch.staging == Staging::Producer; }
  const MatrixAtom &atomOf(const Schedule &s) const {
    return *arch.findAtom(p.attention.type, s.atom);
  }
  int64_t numbersOfStep(const Schedule &s) const {
    return s.tile.n * (keyCols + (p.latent ? 0 : s.tile.k));
  }
  int64_t bytesOfStep(const Schedule &s) const {
    return numbersOfStep(s) * bytesOf(p.cacheType);
  }
  int64_t copiesOfOperand(const Schedule &s) const {
    return 1 << llvm::count(atomOf(s).operand.lanes, TileBit{});
  }
  /// Those that a lane holds; 0 if they lie in shared memory.
  int64_t queryWords(const Schedule &s) const;

  const Architecture &arch;
  const PagedProblem &p;
  int64_t keyCols;
};

int64_t Fitter::queryWords(const Schedule &s) const {
  const MatrixAtom &atom = atomOf(s);
  if (!KernelBuilder::staysInRegisters(
          keyCols, atom, atom.accumulatorLayout({s.tile.m, s.tile.k}, s.waves)))
    return 0;
  return s.tile.m / s.waves[Row] * keyCols / 2 * copiesOfOperand(s) /
         arch.waveSize;
}

int64_t Fitter::sharedBytes(const Schedule &s, int64_t querySlots) const {
  // For barriers, counters, votes and the sums of waves.
  int64_t bytes = hasProducer() || s.tile.m <= mostSplitRows
                      ? 256 + (s.waves[Col] > 1 ? 1024 : 0)
                      : 0;
  int64_t tiles = s.slots * bytesOfStep(s);
  if (widensInShared(s, formatOf(p)))
    tiles += 2 * numbersOfStep(s);
  if (!queryWords(s))
    tiles += querySlots * s.tile.m * keyCols * 2;
  if (s.waves[Col] > 1)
    tiles += s.tile.m * s.tile.n * 2;
  // The tensor data mover pads rows.
  return bytes + tiles + (arch.staging == Staging::TensorMover ? tiles / 4 : 0);
}

int64_t Fitter::leastKeys(const Schedule &s) const {
  const MatrixAtom &atom = atomOf(s);
  return std::max(atom.result.shape()[Col], atom.depth());
}

std::optional<Schedule> Fitter::fit(Schedule s) const {
  // A wave that starts many transfers runs out of scalar registers.
  constexpr int64_t mostRowsOfWave = 32;
  while (arch.staging == Staging::TensorMover &&
         s.tile.m / s.waves[Row] > mostRowsOfWave) {
    s.waves[Row] *= 2;
    s.tile.n /= 2;
    s.readAhead = false;
  }
  // The arithmetic of a cap or of ALiBi takes as many registers again as the
  // scores.
  bool adjusts = p.attention.softcap != 0 || p.attention.alibi;
  int64_t threads = s.waveCount() * arch.waveSize;
  while (sharedBytes(s) > arch.sharedBytes ||
         (adjusts && s.tile.m * s.tile.n > mostWords * threads)) {
    s.tile.n /= 2;
    if (s.tile.n < leastKeys(s))
      return std::nullopt;
  }
  if (s.tile.m <= mostSplitRows && !hasProducer())
    s.persistent = std::min<int64_t>(arch.sharedBytes / sharedBytes(s), 2);
  return s;
}

/// The tile only waits for its keys, so what counts is how many are in flight.
/// Waves that share a step meet several times in it. So where the matrix unit
/// lets them, workgroups are as small as their registers allow, and many.
Schedule Fitter::decode(int64_t rows) const {
  constexpr int64_t widestValues = 256, wavesOfUnit = 8, mostSlots = 6;
  int64_t cols = std::bit_ceil<uint64_t>(p.attention.valueDim);
  Schedule s{.tile = {rows, 0,
                      p.latent
                          ? cols
                          : std::clamp(cols, KeySource::granule, widestValues)},
             .slots = arch.staging == Staging::Registers ? 1 : 2};
  if (hasProducer()) {
    s.atom = arch.atoms.back().size();
    s.waves = atomOf(s).leastWaves();
    s.tile.n = leastKeys(s);
    s.tile.k = std::max(s.tile.k, s.tile.n);
    bool fitsTwice =
        2 * sharedBytes(s) + 2 * bytesOfStep(s) <= arch.sharedBytes &&
        rows * s.tile.k <= 16 * widestValues;
    s.persistent = fitsTwice ? 2 : 1;
    while (s.slots < mostSlots &&
           (sharedBytes(s) + bytesOfStep(s) + 1024) * s.persistent <=
               arch.sharedBytes)
      ++s.slots;
    return s;
  }

  s.tile.n = leastKeys(s);
  auto threads = [&] { return s.waveCount() * arch.waveSize; };
  auto stagedWords = [&] { return bytesOfStep(s) / 4 / threads(); };
  auto isCrowded = [&] {
    int64_t sums = s.tile.m * s.tile.k / threads();
    int64_t staged = arch.staging == Staging::Registers ? stagedWords() : 0;
    return sums > mostWords || staged > mostWords ||
           sums + staged + queryWords(s) + 32 * copiesOfOperand(s) >
               3 * mostWords;
  };
  while (isCrowded() && s.waves[Col] < 4 && s.tile.k / s.waves[Col] > s.atom)
    s.waves[Col] *= 2;
  // Codes take as many registers as the numbers that they become.
  while (s.tile.n < 64 && numbersOfStep(s) <= mostWords * threads()) {
    s.tile.n *= 2;
    if (isCrowded() || sharedBytes(s) > arch.sharedBytes) {
      s.tile.n /= 2;
      break;
    }
  }
  s.persistent =
      std::clamp<int64_t>(arch.sharedBytes / sharedBytes(s), 1,
                          std::max<int64_t>(wavesOfUnit / s.waveCount(), 1));
  return s;
}

/// Two groups of waves share the keys, and then the values' columns.
std::optional<Schedule> Fitter::latentDrafts() const {
  return fit(
      {.tile = {mostSplitRows, hasProducer() ? 64 : 32, p.attention.valueDim},
       .waves = {4, 2},
       .slots = arch.staging == Staging::Registers ? 1 : 2,
       .atom = arch.atoms.front().size(),
       .persistent = 1});
}

} // namespace

int64_t leastKeys(const Schedule &schedule, const Architecture &arch,
                  const PagedProblem &problem) {
  return Fitter(arch, problem).leastKeys(schedule);
}

unsigned querySlotsOf(const Schedule &schedule, const Architecture &arch,
                      const PagedProblem &problem) {
  return (Fitter(arch, problem).sharedBytes(schedule, 2) + 1024) *
                     std::max<int64_t>(schedule.persistent, 1) <=
                 arch.sharedBytes
             ? 2
             : 1;
}

PagedSchedules pagedSchedules(const Architecture &arch,
                              const PagedProblem &problem) {
  Fitter fitter(arch, problem);
  int64_t fewest = std::ranges::min(arch.atoms, {}, &MatrixAtom::size).size();
  PagedSchedules found{fitter.decode(problem.group() <= fewest ? fewest : 16)};
  if (problem.latent) {
    found.drafts = fitter.latentDrafts();
    return found;
  }
  for (const ScheduleRow &row :
       attentionSchedules(arch.family, problem.attention))
    (row.schedule.tile.m > mostSplitRows ? found.prefill : found.drafts) =
        fitter.fit(row.schedule);
  // Codes that are widened in shared memory would come slower than the bytes.
  if (arch.staging == Staging::Producer && problem.coding() != Coding::None)
    found.drafts = fitter.decode(mostSplitRows / 2);
  return found;
}

Schedule parsePagedSchedule(std::string_view text, const Target &target,
                            const PagedProblem &problem) {
  const Architecture &arch = target.arch();
  PagedSchedules usual = pagedSchedules(arch, problem);
  Schedule s =
      readSchedule(text, [&](TileSize tile, std::optional<int64_t> atom) {
        Schedule near = usual.decode;
        if (usual.drafts && tile.m >= usual.drafts->tile.m)
          near = *usual.drafts;
        if (tile.m > mostSplitRows)
          near = usual.prefill.value_or(near);
        near.tile = tile;
        near.atom = atom.value_or(near.atom);
        return near;
      });
  if (s.split > 1 || s.cluster > 1)
    badInput("this attention takes no split and no cluster: it shares out keys "
             "by their lengths");
  if (s.tile.m > mostSplitRows && problem.latent)
    badInput("the tile has ", s.tile.m, " rows; mla takes up to ",
             mostSplitRows);
  if (s.tile.m > mostSplitRows)
    return parseAttentionSchedule(s.str(), target, problem.attention);

  // Waves need columns of the values each, but may repeat scores.
  Schedule turned = s;
  std::swap(turned.tile.n, turned.tile.k);
  turned.tile.k = std::max<int64_t>(turned.tile.k, KeySource::granule);
  checkShape(turned, target, problem.attention.type, /*matrices=*/1);
  Fitter fitter(arch, problem);
  int64_t cols = std::max<int64_t>(
      std::bit_ceil<uint64_t>(problem.attention.valueDim), usual.decode.tile.k);
  int64_t least = problem.latent ? cols : KeySource::granule;
  if (s.tile.n < fitter.leastKeys(s) || !isPowerOfTwo(s.tile.n) ||
      s.tile.k < least || s.tile.k > cols || s.persistent == 0)
    badInput("the schedule is ", s.str(),
             "; it must be persistent, with at least ", fitter.leastKeys(s),
             " keys, and ", least, " to ", cols, " columns of the values");
  checkRegisters(s, target, s.tile.m * (s.tile.n + s.tile.k));
  return s;
}

} // namespace kernelgen
