//===- Schedule.h - The choices behind one product --------------*- C++ -*-===//

#ifndef KERNELGEN_KIT_SCHEDULE_H
#define KERNELGEN_KIT_SCHEDULE_H

#include "kernelgen/Operation/Format.h"
#include "kernelgen/Target/Target.h"

#include <functional>

namespace kernelgen {

struct TileSize {
  int64_t m = 0, n = 0, k = 0;

  /// "MxNxK".
  std::string str() const;
  bool operator==(const TileSize &) const = default;
};

/// The rows of the lowest tiles.
inline constexpr int64_t decodeRows = 16;

/// How a product is spread over the GPU. It never changes what is computed.
struct Schedule {
  TileSize tile;
  /// Waves along M and along N.
  Point waves{1, 1};
  /// Tiles of each operand in shared memory.
  int64_t slots = 1;
  /// Consecutive workgroups walk down this many row tiles before they move
  /// right, so that they share operands in L2.
  int64_t band = 1;
  /// Whether a slice of K is read from shared memory while the one before is
  /// multiplied. That takes registers, and pays where few waves share a SIMD.
  bool readAhead = false;
  /// The matrix instruction's rows.
  int64_t atom = 16;
  /// Unless 0, this many workgroups for each compute unit loop over the tiles.
  int64_t persistent = 0;
  /// This many workgroups share each tile's K, in GEMM and in stage 1.
  int64_t split = 1;
  /// This many workgroups, 1 or 2, take neighbouring row tiles and fetch their
  /// weights once.
  int64_t cluster = 1;
  /// Up to this many tokens, a layer of experts sorts no picks: each expert
  /// that is in use gets one row tile, of all tokens.
  int64_t unsorted = 0;

  /// The rows that go through one matrix together.
  int64_t blockRows() const { return tile.m * cluster; }
  unsigned waveCount() const { return waves[Row] * waves[Col]; }
  /// A tile so low serves only matrices that need no second one, and waits for
  /// nothing but its weights.
  bool isDecode() const { return tile.m <= decodeRows; }

  /// "tile=128x128x64,waves=2x2,slots=1,band=4,ahead=1,atom=16,persistent=0",
  /// and any split, cluster or unsorted.
  std::string str() const;
};

/// Reads a schedule of which only `tile` is required. `defaults` gives the
/// rest, for the tile and any atom that is named. Throws if it is malformed.
Schedule readSchedule(
    std::string_view text,
    const std::function<Schedule(TileSize, std::optional<int64_t>)> &defaults,
    bool hasExperts = false);

/// Throws unless the target has the schedule's instruction, waves and slots,
/// and each wave gets whole instructions. `matrices` share the tile's N.
void checkShape(const Schedule &schedule, const Target &target, Factors factors,
                int64_t matrices);

/// A lower bound on each thread's registers if the workgroup holds that many
/// words, and the most that it may have.
std::pair<int64_t, int64_t> registerBudget(const Schedule &schedule,
                                           const Architecture &arch,
                                           int64_t words);

/// Throws unless the schedule's threads can hold that many words, and work on
/// them.
void checkRegisters(const Schedule &schedule, const Target &target,
                    int64_t words);

/// What a schedule has to fit.
struct ProductKind {
  DataType type;
  /// How many matrices share the tile's N: two for gate and up.
  int64_t matrices = 1;
  /// The type I8 needs none.
  Format format = Format::Plain;
  /// Whether the weights are packed, where that helps.
  bool packed = false;
  /// Whether an earlier launch has unpacked them into the workspace.
  bool widened = false;
};

/// Reads a schedule of which only `tile` is required, and chooses the rest.
/// Throws if it is malformed or cannot fit the target.
Schedule parseSchedule(std::string_view text, const Target &target,
                       ProductKind kind, bool hasExperts = false);

/// A row of a target's table of schedules.
struct ScheduleRow {
  Schedule schedule;
  /// The most rows in a matrix, on average, for which no later row is better.
  std::optional<int64_t> rowsUpTo;
  std::string_view reason;
};

/// From the smallest tile up. The last row has no limit.
std::span<const ScheduleRow> productSchedules(Family family);

/// The same for any format; the table itself is for 16-bit floats.
std::vector<ScheduleRow> productSchedules(const Architecture &arch,
                                          ProductKind kind);

/// Halves the tile's K while that saves much work on padding `depth`.
Schedule fitToDepth(Schedule schedule, int64_t depth, const Architecture &arch,
                    ProductKind kind);

/// Adds waves where each would hold more indices of gathered rows than its
/// scalar registers can. `indexBytes` is 2 or 4.
Schedule fitToGather(Schedule schedule, int64_t indexBytes,
                     const Architecture &arch, ProductKind kind);

} // namespace kernelgen

#endif // KERNELGEN_KIT_SCHEDULE_H
