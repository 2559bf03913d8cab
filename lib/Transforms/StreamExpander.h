//===- StreamExpander.h - What all ways to pipeline share -------*- C++ -*-===//

#ifndef KERNELGEN_LIB_TRANSFORMS_STREAMEXPANDER_H
#define KERNELGEN_LIB_TRANSFORMS_STREAMEXPANDER_H

#include "kernelgen/Builder/Memory.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace kernelgen {

using Values = llvm::SmallVector<mlir::Value>;

/// Copies the regions of a stream into the loop that replaces it.
class StreamExpander {
public:
  explicit StreamExpander(kg::StreamOp stream);

  /// Returns the stream's results.
  Values expand();

private:
  struct Ring {
    mlir::Value memory;
    /// Whether it holds the transposes of the tiles.
    bool isTurned;
  };
  struct Slot {
    Val position;
    /// Whether that is its offset, or else its number.
    bool inBytes = false;
  };
  struct Fetch {
    kg::Place place;
    /// Where the tile goes.
    Ring ring;
    kg::SharedType tile;
  };

  Values expandThroughRegisters();
  Values expandIntoRing();
  bool readsAhead();
  Values expandReadingAhead();

  /// Computes the coordinates of a step's fetches.
  llvm::SmallVector<Fetch> fetchesOf(Val step, bool isFirst);

  /// Computes a step from the tiles in `slot`. `afterLastRead` is called at the
  /// first point where the slot is no longer needed.
  Values compute(Val step, Slot slot, mlir::ValueRange carried,
                 llvm::function_ref<void()> afterLastRead = {});

  mlir::IRMapping mapArguments(Val step, Slot slot, mlir::ValueRange carried);
  Values yieldedBy(const mlir::IRMapping &mapping);

  /// A fetch's rows: an origin, or indices fit for a tile of that layout.
  Val rowsOf(const Fetch &fetch, const Layout &layout);
  Memory slotOf(const Ring &ring, Slot slot);
  Val number(Val literal) {
    return wrap(literal.as(builder, steps().getType()));
  }
  Val wrap(mlir::Value value) { return {builder, value}; }
  mlir::Value steps() { return stream.getSteps(); }
  void barrier() { kg::BarrierOp::create(builder); }

  /// These build no op for what a constant decides.
  Values when(Val condition, mlir::ValueRange otherwise,
              llvm::function_ref<Values()> body);
  Values loop(Val end, mlir::ValueRange inits,
              llvm::function_ref<Values(Val, mlir::ValueRange)> body);
  /// A loop whose trip is a step for each slot, so that slots are constants and
  /// no address changes.
  Values loopOverSlots(
      int64_t end, mlir::ValueRange inits,
      llvm::function_ref<Values(Val, int64_t, mlir::ValueRange)> body);

  llvm::SmallVector<Val> loadTiles(llvm::ArrayRef<Fetch> fetches);
  void storeTiles(llvm::ArrayRef<Val> tiles, Val slot);
  /// Returns how many transfers each wave starts.
  unsigned issueTiles(llvm::ArrayRef<Fetch> fetches, Slot slot);
  mlir::Value describe(const Fetch &fetch, const Fetch *twin);

  kg::StreamOp stream;
  mlir::ImplicitLocOpBuilder builder;
  const Architecture &arch;
  unsigned waves;
  Staging staging;
  int64_t slots;
  llvm::SmallVector<Ring> rings;
  /// How many steps there are, if that is known, and if they do nothing but
  /// read their tiles and multiply them.
  std::optional<int64_t> plainSteps;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_TRANSFORMS_STREAMEXPANDER_H
