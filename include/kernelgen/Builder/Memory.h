//===- Memory.h - Tensors, views and shared tiles ---------------*- C++ -*-===//

#ifndef KERNELGEN_BUILDER_MEMORY_H
#define KERNELGEN_BUILDER_MEMORY_H

#include "kernelgen/Builder/Val.h"

namespace kernelgen {

/// What a kernel knows about an access; see kg.load.
struct Hints {
  bool rowsInside = false;
  bool colsInside = false;
  bool nontemporal = false;
  /// See kg.fetch.
  bool common = false;
};

inline constexpr Hints inside{.rowsInside = true, .colsInside = true};

/// A view of global memory, or a shared tile. A coordinate is an origin, or a
/// tile of indices. Out of bounds, loads give zero and stores are dropped.
class Memory {
public:
  Memory(mlir::ImplicitLocOpBuilder &builder, mlir::Value value)
      : builder(&builder), ir(value) {}

  mlir::Value value() const { return ir; }

  Val load(const Layout &layout, Val row, Val col, Hints hints = {},
           Where where = {}) const;
  Val loadNumber(Val row, Val col, Hints hints = {}, Where where = {}) const;
  void store(Val tile, Val row, Val col, Hints hints = {},
             Where where = {}) const;
  void addAtomically(Val tile, Val row, Val col, Hints hints = {},
                     Where where = {}) const;

  /// Adds to an i32 of the first row, and gives what it was; see kg.fetch_add.
  Val fetchAdd(Val amount, Val index) const;
  /// Whether this is the last of `count` workgroups; see kg.arrive.
  Val arrive(Val count, Val index) const;

  /// These treat one row as an array, and index it by a tile.
  Val gather(Val indices, int64_t row = 0) const;
  void scatter(Val values, Val indices, int64_t row = 0) const;

  /// Of a shared tile, for loads and products.
  Memory transpose() const;
  /// Of a shared tile: zeroes its infinities and NaN, before any wave reads it.
  void scrub(Coding coding = Coding::None) const;

  /// Of a shared tile: a barrier, after which later tiles may take its memory.
  void release() const;

  /// Within a stream's fetch: a tile of that shape, in shared memory.
  Memory fetch(Point shape, Val row, Val col, Hints hints = {},
               Where where = {}) const;

private:
  template <typename Op, typename First>
  Op access(First first, Val row, Val col, Hints hints, Where where) const;
  Val rowFor(Val indices, int64_t row) const;

  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value ir;
};

/// Where a view's rows lie, if not all one stride apart; see kg.view.
struct Pages {
  int64_t rows;
  Val stride;
  /// Without a table, pages follow in order.
  std::optional<Memory> table;
  Val count;
};

/// A pointer argument.
class Tensor {
public:
  Tensor(mlir::ImplicitLocOpBuilder &builder, mlir::Value pointer)
      : builder(&builder), pointer(pointer) {}

  Memory view(Val offset, Val rows, Val cols, Val stride,
              Where where = {}) const;
  Memory view(Val offset, Val rows, Val cols, Val stride, const Pages &pages,
              Where where = {}) const;
  Memory matrix(Val rows, Val cols, Where where = {}) const {
    return view(0, rows, cols, cols, where);
  }
  Memory array(Val length, Where where = {}) const {
    return view(0, 1, length, 0, where);
  }

  /// If it may have any: the stride of each dimension but the last, in i64.
  llvm::SmallVector<Val, 3> strides;

private:
  mlir::ImplicitLocOpBuilder *builder;
  mlir::Value pointer;
};

} // namespace kernelgen

#endif // KERNELGEN_BUILDER_MEMORY_H
