//===- Selector.h - Which schedule serves which sizes -----------*- C++ -*-===//
//
// A product's N and K are known when it is built, and its rows and the device's
// `units` at the call. So the selector turns a table of rules into predicates
// over those two, of which the first that holds chooses.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_KIT_SELECTOR_H
#define KERNELGEN_KIT_SELECTOR_H

#include "kernelgen/Kit/Schedule.h"
#include "kernelgen/Support/Expr.h"

namespace kernelgen {

/// So few tokens that a workgroup does all that they need before a product in
/// less time than a launch takes.
inline constexpr int64_t fewestTokens = 4;

/// One matrix, or one for each expert that tokens are routed to.
struct ProductShape {
  ProductKind kind;
  int64_t n = 0, k = 0;
  /// The run-time size, and its limit.
  std::string size;
  int64_t maxSize = 0;

  /// Each token goes to `topK` of the `experts`, of which `held` are here.
  struct Routing {
    int64_t topK, experts, held;
    /// Whether a workgroup can find the experts of a few tokens for itself.
    bool mayBeUnsorted = false;
  };
  std::optional<Routing> routing;
  bool singleScale = false;
  /// The "MxN" of tiles that have been found to spill.
  std::vector<std::string> avoided;

  bool avoids(const Schedule &schedule) const;
};

/// A schedule, and all that must hold for it to serve.
struct Rule {
  /// What the grid of its tiles must do.
  enum class Grid {
    Anything,
    /// Have a tile for each unit.
    Cover,
    /// That, but no more than four.
    CoverThinly,
    /// That, and divide evenly among them unless K is at least twice N.
    CoverEvenly,
  };

  Schedule schedule;
  std::string_view reason;
  /// Where given, the only family and the only chip.
  std::optional<Family> family;
  std::string_view chip;
  /// The rows are those of one matrix, on average.
  int64_t leastRows = 0, leastCols = 0, leastDepth = 0;
  std::optional<int64_t> mostRows;
  /// It would spill with a partial tile of K, or with a single scale.
  bool isTight = false;
  Grid grid = Grid::Anything;
  /// It serves past `mostRows` where its rounds of workgroups would end sooner
  /// than those of every later rule.
  bool races = false;
  /// It splits K where a decode tile would.
  bool maySplit = false;
  /// Tells it from another rule of its tile.
  std::string_view suffix;
};

/// In order. The last asks nothing.
std::vector<Rule> productRules(const Architecture &arch,
                               const ProductShape &shape);

struct Selection {
  Schedule schedule;
  Expr when;
  /// It serves no larger size, on any device.
  int64_t upTo;
  std::string reason, suffix;
};

/// Leaves out those that no size would take on the chip's own product.
std::vector<Selection> selectSchedules(const Target &target,
                                       const ProductShape &shape);

/// The first that serves that size, on a device with that many units.
const Selection &selectionAt(std::span<const Selection> choices,
                             const ProductShape &shape, int64_t size,
                             int64_t units);

} // namespace kernelgen

#endif // KERNELGEN_KIT_SELECTOR_H
