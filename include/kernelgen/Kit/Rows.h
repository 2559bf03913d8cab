//===- Rows.h - Reading, reducing and writing rows of any width -*- C++ -*-===//

#ifndef KERNELGEN_KIT_ROWS_H
#define KERNELGEN_KIT_ROWS_H

#include "kernelgen/Kit/Planner.h"

namespace kernelgen {

/// How a workgroup covers its rows: in chunks of one vector for each thread.
struct RowCover {
  /// For a kernel that is bound by memory. A thread's `vector` is the elements
  /// in `alignment` bytes. Rows are held by up to `mostThreads`, which each
  /// have `inFlight` vectors' worth of 16 bytes on their way.
  static RowCover of(int64_t cols, DataType type, int64_t alignment,
                     int64_t mostThreads = maxWorkgroupThreads,
                     int64_t inFlight = 4);

  int64_t threads() const { return chunk[Row] * chunk[Col] / vector; }

  int64_t cols, vector;
  Point chunk;
  /// Whether a row stays in registers. Otherwise each pass reads it again, in
  /// trips of this many chunks.
  bool isHeld;
  int64_t chunksPerTrip = 1;
};

/// Some columns of a workgroup's rows.
struct Chunk {
  Layout layout;
  Val col;
  /// Whether all of its columns exist, and whether no later pass reads it.
  bool isWhole, isLast;

  /// Past the row's end it gives zeros.
  Val load(Memory rows) const;
  /// Of one row that serves all.
  Val loadCommon(Memory row) const;
  void store(Memory rows, Val tile, bool nontemporal = false) const;
};

/// Passes over a workgroup's rows, which `read` makes into tiles chunk by
/// chunk.
class Sweep {
public:
  using Read = std::function<Vals(const Chunk &)>;
  using Absorb = llvm::function_ref<Vals(const Vals &tiles, const Vals &state)>;

  Sweep(KernelBuilder &k, const RowCover &cover, Read read);

  /// What each thread starts a reduction along the rows with.
  Val partials(DataType type, Val first) const;
  /// Carries `state` over every chunk.
  Vals fold(Vals state, Absorb absorb);
  /// Only for rows that are held: changes the tiles for later passes.
  void replace(llvm::function_ref<void(Vals &)> change);
  /// Backwards where it reads again, so that what it meets first is in the
  /// cache.
  void forEach(llvm::function_ref<void(const Vals &, const Chunk &)> body);

private:
  KernelBuilder &k;
  Read read;
  Layout layout;
  /// The columns that loops cover, and the chunks beyond them, which are held.
  int64_t looped;
  llvm::SmallVector<std::pair<Chunk, Vals>> held;
};

/// A kernel whose workgroups each take a few rows.
class RowBuilder : public KernelBuilder {
public:
  RowBuilder(const Site &site, const Expr &count, const RowCover &cover);

  /// This workgroup's rows of a tensor, by its own stride if it has one.
  Memory rowsOf(const Tensor &tensor) const;
  /// `cols` columns from `skipped` on, of rows that lie `stride` apart.
  Memory rowsOf(const Tensor &tensor, int64_t cols, Val stride,
                int64_t skipped = 0) const;

  Val firstRow() const { return first; }

  const RowCover cover;

private:
  Val first, rows;
};

/// Whether all rows of the tensors with strides start at multiples of 16 bytes.
Expr rowsAreAligned(const Planner &planner);

/// Adds a plan for rows that start at multiples of 16 bytes, and one for any.
/// `build` gets the alignment that the tensors with strides then have.
void addRowPlans(Planner &planner, const std::string &stem, DataType type,
                 int64_t cols,
                 llvm::function_ref<void(const Site &, int64_t)> build);

} // namespace kernelgen

#endif // KERNELGEN_KIT_ROWS_H
