//===- Schedule.cpp - Reading, completing and checking schedules ----------===//

#include "kernelgen/Kit/Schedule.h"

#include "kernelgen/Kit/Arithmetic.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <map>

namespace kernelgen {
namespace {

constexpr int64_t maxExtent = 1024;
constexpr int64_t maxRingSlots = 8;
constexpr int64_t maxSplit = 16;
/// Registers for addresses and for one slice of the operands, at the least.
constexpr int64_t workingRegisters = 32;

using Fields = std::map<std::string, std::vector<int64_t>>;

struct Form {
  std::string_view name, text = "N";
  int64_t least = 1, most = maxExtent;
};
/// The last is only for experts.
constexpr Form allForms[] = {{"tile", "MxNxK"},
                             {"waves", "MxN"},
                             {"slots"},
                             {"band"},
                             {"ahead", "N", 0, 1},
                             {"atom"},
                             {"persistent", "N", 0},
                             {"split", "N", 1, maxSplit},
                             {"cluster", "N", 1, 2},
                             {"unsorted", "N", 0, decodeRows}};

Fields parseFields(std::string_view text, bool hasExperts) {
  llvm::ArrayRef<Form> forms = llvm::ArrayRef(allForms).drop_back(!hasExperts);
  std::string lower = llvm::StringRef(text).lower();
  llvm::SmallVector<llvm::StringRef> items;
  llvm::StringRef(lower).split(items, ',');

  Fields fields;
  for (llvm::StringRef item : items) {
    auto [key, value] = item.split('=');
    const auto *form =
        std::ranges::find(forms, std::string_view(key.trim()), &Form::name);
    if (form == forms.end() || fields.contains(key.trim().str()))
      badInput("the schedule has ", quote(item), "; it takes ",
               commaList(forms.drop_back(), &Form::name), " and ",
               forms.back().name, ", each once");
    llvm::SmallVector<llvm::StringRef> parts;
    value.split(parts, 'x');
    std::vector<int64_t> &numbers = fields[key.trim().str()];
    auto [name, pattern, least, most] = *form;
    for (llvm::StringRef part : parts)
      if (int64_t n = 0;
          !part.trim().getAsInteger(10, n) && n >= least && n <= most)
        numbers.push_back(n);
    if (numbers.size() != parts.size() ||
        parts.size() != llvm::StringRef(pattern).count('x') + 1)
      badInput(name, " is ", quote(value), "; it must be ", pattern,
               ", with numbers from ", least, " to ", most);
  }
  if (!fields.contains("tile"))
    badInput("the schedule ", quote(text), " needs tile=MxNxK");
  return fields;
}

/// Splits the longer side of a wave's part, until there is a wave for each SIMD
/// and the part fits in registers.
void chooseWaves(Schedule &s, const Architecture &arch, ProductKind kind) {
  Arithmetic arithmetic(kind, arch);
  s.waves = {1, 1};
  while (s.waveCount() * arch.waveSize < maxWorkgroupThreads) {
    auto [needed, available] = registerBudget(s, arch, arithmetic.words(s));
    int64_t rows = s.tile.m / s.waves[Row], cols = s.tile.n / s.waves[Col];
    bool splitsRows = rows > s.atom, splitsCols = cols > s.atom * kind.matrices;
    if ((s.waveCount() >= 4 && needed <= available) ||
        !(splitsRows || splitsCols))
      return;
    s.waves[splitsCols && (cols >= rows || !splitsRows) ? Col : Row] *= 2;
  }
}

/// Four waves for each 64 rows, or along the columns if there are fewer, and as
/// deep a ring as fits.
void completeForProducer(Schedule &s, std::optional<int64_t> rows,
                         const Architecture &arch, ProductKind kind) {
  Arithmetic arithmetic(kind, arch);
  int64_t usual = arch.atoms.front().size();
  // Unpacked weights are in registers, from which only the first operand comes.
  bool isTurned = s.tile.m < usual || arithmetic.unpacks();
  s.atom = rows.value_or(isTurned ? arch.atoms.back().size() : usual);
  if (const MatrixAtom *atom = arch.findAtom(arithmetic.factors, s.atom))
    s.waves = atom->leastWaves();
  if (s.tile.m > usual && !isTurned)
    s.waves[Row] *= 2;
  if (arithmetic.unpacks() && s.tile.n >= 2 * usual * kind.matrices)
    s.waves[Col] *= 2;
  s.slots = std::clamp<int64_t>(
      (arch.sharedBytes - 1024) / arithmetic.slotBytes(s), 1, maxRingSlots);
  s.persistent = 1;
}

Schedule defaultSchedule(TileSize tile, std::optional<int64_t> atom,
                         const Architecture &arch, ProductKind kind) {
  for (const ScheduleRow &row : productSchedules(arch, kind))
    if (row.schedule.tile == tile && (!atom || row.schedule.atom == atom))
      return row.schedule;
  Schedule s{.tile = tile, .band = tile.m > 64 ? 4 : 1};
  if (arch.staging == Staging::Producer) {
    completeForProducer(s, atom, arch, kind);
    return s;
  }
  s.atom = atom.value_or(s.atom);
  chooseWaves(s, arch, kind);
  s.readAhead = arch.staging == Staging::TensorMover;
  if (arch.fillsRing())
    s.slots = std::clamp<int64_t>(
        arch.sharedBytes / 2 / Arithmetic(kind, arch).slotBytes(s), 2, 4);
  return s;
}

template <typename... Why>
[[noreturn]] void refuse(const Schedule &s, const Target &target,
                         const Why &...why) {
  badInput("the tile ", s.tile.str(), " does not fit ", target.chip().name,
           ": ", why...);
}

void checkFormat(const Schedule &s, const Target &target, ProductKind kind) {
  Arithmetic arithmetic(kind, target.arch());
  std::string_view format = arithmetic.format.name;
  int64_t least = arithmetic.leastDepth();
  if (s.tile.k < least)
    refuse(s, target, format, " needs a K of at least ", least);
  if (arithmetic.scalesBlocks() && (s.tile.k != least || s.tile.n > 2 * least))
    refuse(s, target, format, " needs a K of ", least, " and an N of at most ",
           2 * least);
  if (arithmetic.unpacks() && !target.arch()
                                   .findAtom(arithmetic.factors, s.atom)
                                   ->readsRegisters(MmaSide::B))
    refuse(s, target, "only atom=", target.arch().atoms.back().size(),
           " can take the unpacked weights of ", format);
}

void checkRoom(const Schedule &s, const Target &target, ProductKind kind) {
  const Architecture &arch = target.arch();
  Arithmetic arithmetic(kind, arch);
  if (int64_t bytes = s.slots * arithmetic.slotBytes(s);
      bytes > arch.sharedBytes)
    refuse(s, target, "it needs ", bytes, " bytes of LDS, and a workgroup has ",
           arch.sharedBytes);
  checkRegisters(s, target, arithmetic.words(s));
}

} // namespace

std::string TileSize::str() const { return strCat(m, 'x', n, 'x', k); }

std::string Schedule::str() const {
  return strCat("tile=", tile.str(), ",waves=", waves[Row], 'x', waves[Col],
                ",slots=", slots, ",band=", band, ",ahead=", readAhead,
                ",atom=", atom, ",persistent=", persistent,
                split > 1 ? strCat(",split=", split) : "",
                cluster > 1 ? strCat(",cluster=", cluster) : "",
                unsorted ? strCat(",unsorted=", unsorted) : "");
}

Schedule readSchedule(
    std::string_view text,
    const std::function<Schedule(TileSize, std::optional<int64_t>)> &defaults,
    bool hasExperts) {
  Fields fields = parseFields(text, hasExperts);
  auto field = [&](const std::string &name,
                   size_t index = 0) -> std::optional<int64_t> {
    auto found = fields.find(name);
    return found == fields.end() ? std::nullopt
                                 : std::optional(found->second[index]);
  };
  const std::vector<int64_t> &tile = fields["tile"];
  Schedule s = defaults({tile[0], tile[1], tile[2]}, field("atom"));
  for (Axis axis : bothAxes)
    s.waves[axis] = field("waves", axis).value_or(s.waves[axis]);
  s.slots = field("slots").value_or(s.slots);
  s.band = field("band").value_or(s.band);
  s.readAhead = field("ahead").value_or(s.readAhead);
  s.persistent = field("persistent").value_or(s.persistent);
  s.split = field("split").value_or(s.split);
  s.cluster = field("cluster").value_or(s.cluster);
  s.unsorted = field("unsorted").value_or(s.unsorted);
  return s;
}

void checkShape(const Schedule &s, const Target &target, Factors factors,
                int64_t matrices) {
  const Architecture &arch = target.arch();
  const MatrixAtom *atom = arch.findAtom(factors, s.atom);
  if (!atom)
    refuse(s, target, "it has no matrix instruction of ", s.atom, " rows");
  for (int64_t n : {s.tile.m, s.tile.n, s.tile.k, s.waves[Row], s.waves[Col]})
    if (!isPowerOfTwo(n))
      refuse(s, target, n, " is not a power of two");
  Point group = atom->leastWaves(), unit = atom->result.shape();
  if (s.waves[Row] < group[Row] || s.waves[Col] < group[Col])
    refuse(s, target, "its matrix instruction takes ", group[Row], "x",
           group[Col], " waves");
  TileSize least{unit[Row] * s.waves[Row] / group[Row],
                 unit[Col] * s.waves[Col] / group[Col] * matrices,
                 atom->sliceDepth()};
  if (s.tile.m < least.m || s.tile.n < least.n || s.tile.k < least.k)
    refuse(s, target, "with ", s.waves[Row], "x", s.waves[Col],
           " waves the least is ", least.str(), ", at atom=", s.atom);
  if (s.waveCount() * arch.waveSize > maxWorkgroupThreads)
    refuse(s, target, s.waveCount(), " waves are more than ",
           maxWorkgroupThreads, " threads");
  if (s.cluster > 1 && (arch.staging != Staging::Producer || s.split > 1))
    refuse(s, target, "a cluster needs sm_90a, and no split");
  if (s.unsorted && (s.tile.m != decodeRows || s.cluster > 1))
    refuse(s, target, "unsorted needs ", decodeRows, " rows, and no cluster");
  int64_t fewestSlots = arch.staging == Staging::Registers ? 1 : 2;
  int64_t mostSlots = arch.staging == Staging::Registers ? 2 : maxRingSlots;
  if (s.slots < fewestSlots || s.slots > mostSlots)
    refuse(s, target, "slots is ", s.slots, ", but must be from ", fewestSlots,
           " to ", mostSlots);
}

std::pair<int64_t, int64_t>
registerBudget(const Schedule &s, const Architecture &arch, int64_t words) {
  constexpr int64_t simds = 4;
  // A second file is used only for sums that fill it, of a whole SIMD's wave.
  int64_t threads = s.waveCount() * arch.waveSize;
  bool usesBothFiles = arch.hasAccumulatorFile && s.readAhead &&
                       s.tile.m * s.tile.n / threads == arch.registersPerWave;
  return {words / threads + workingRegisters,
          std::min<int64_t>(arch.registersPerWave * (usesBothFiles ? 2 : 1),
                            arch.registersPerSimd * simds / s.waveCount())};
}

void checkRegisters(const Schedule &s, const Target &target, int64_t words) {
  if (auto [needed, available] = registerBudget(s, target.arch(), words);
      needed > available)
    refuse(s, target, "it needs at least ", needed, " registers a thread, of ",
           available);
}

Schedule parseSchedule(std::string_view text, const Target &target,
                       ProductKind kind, bool hasExperts) {
  Schedule s = readSchedule(
      text,
      [&](TileSize tile, std::optional<int64_t> atom) {
        return defaultSchedule(tile, atom, target.arch(), kind);
      },
      hasExperts);
  checkShape(s, target, Arithmetic(kind, target.arch()).factors, kind.matrices);
  checkFormat(s, target, kind);
  checkRoom(s, target, kind);
  return s;
}

} // namespace kernelgen
