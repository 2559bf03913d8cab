//===- Layout.h - Where the elements of a tile live -------------*- C++ -*-===//
//
// Write an element's row and column in binary, and likewise the number of the
// register, the lane and the wave that hold it. A layout says which bit of the
// position each of those hardware bits is. For a 4x8 tile in a wave of 8 lanes,
//
//     registers = [c0, c1], lanes = [c2, r0, r1], waves = [_]
//
// gives each lane four neighbours in a row and each row to two lanes. `_` is a
// bit that the position ignores: both waves hold the same tile.
//
// This is a linear map over GF(2) whose basis vectors are units or zero. That
// is enough for every matrix instruction's fragments, and it makes a position
// the plain sum of a thread's part and a register's part, so the register's
// part can be an instruction's immediate offset.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LAYOUT_LAYOUT_H
#define KERNELGEN_LAYOUT_LAYOUT_H

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kernelgen {

enum Axis : unsigned { Row = 0, Col = 1 };

inline constexpr std::array<Axis, 2> bothAxes{Row, Col};

constexpr Axis otherAxis(Axis axis) { return axis == Row ? Col : Row; }

/// A position or a shape, indexed by Axis.
using Point = std::array<int64_t, 2>;

unsigned log2Of(int64_t powerOfTwo);
bool isPowerOfTwo(int64_t value);

/// One bit of a row or column number, or none.
struct TileBit {
  std::optional<Axis> axis;
  unsigned index = 0;

  static TileBit row(unsigned index) { return {Row, index}; }
  static TileBit col(unsigned index) { return {Col, index}; }
  /// Reads "r3", "c0" or "_".
  static std::optional<TileBit> parse(std::string_view text);
  std::string str() const;

  bool operator==(const TileBit &) const = default;
};

/// Element i stands for bit i of a register, lane or wave number.
using TileBits = std::vector<TileBit>;

/// The part of a position that `number` contributes.
Point positionOf(const TileBits &bits, unsigned number);

/// Registers of one thread whose elements are neighbours along an axis.
struct Run {
  Point start;
  std::vector<unsigned> registers;
};

struct Layout {
  TileBits registers, lanes, waves;

  /// Gives each lane up to `vector` neighbours in a row, and neighbouring lanes
  /// neighbouring vectors: the layout in which memory accesses coalesce.
  static Layout coalesced(Point shape, int64_t vector, unsigned waveSize,
                          unsigned waveCount);

  /// Gives each lane a block of rows and columns, so that it can both read runs
  /// of up to `vector` along rows and write them along columns.
  static Layout blocked(Point shape, int64_t vector, unsigned waveSize,
                        unsigned waveCount);

  /// Gives each wave a stripe of rows, all of it in every lane.
  static Layout striped(Point shape, unsigned waveSize, unsigned waveCount);

  /// Why this is no layout of a tile of that shape, if it is not.
  std::optional<std::string> findFault(Point shape) const;

  Point shape() const;
  unsigned registerCount() const { return 1U << registers.size(); }

  /// The register that holds `position`, in whichever thread holds it.
  unsigned registerAt(Point position) const;

  /// How many neighbours along `axis` one thread holds.
  int64_t vectorWidth(Axis axis) const;
  /// Every register, in runs of `width` neighbours.
  std::vector<Run> runs(Axis axis, int64_t width) const;

  /// The layout of what remains when `axis` shrinks to one element.
  Layout collapsed(Axis axis) const;
  /// The layout of what remains when each thread's part of `axis` shrinks to
  /// one element.
  Layout folded(Axis axis) const;
  /// The layout of what remains when each `count` neighbours in a row shrink to
  /// one element.
  Layout grouped(int64_t count) const;
  /// The layout of an aligned part, if all threads hold some of each such part.
  std::optional<Layout> part(Point shape) const;
  Layout transposed() const;
  /// The same elements in row-major order, cut into rows of `cols`.
  Layout reshaped(int64_t cols) const;

  /// Whether each thread holds the same elements under both layouts.
  bool sameThreads(const Layout &other) const {
    return lanes == other.lanes && waves == other.waves;
  }

  bool operator==(const Layout &) const = default;
};

} // namespace kernelgen

#endif // KERNELGEN_LAYOUT_LAYOUT_H
