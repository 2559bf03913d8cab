//===- Access.h - A load or store, cut into vectors -------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_LOWERING_ACCESS_H
#define KERNELGEN_LIB_LOWERING_ACCESS_H

#include "Registers.h"

#include "kernelgen/Builder/Val.h"

namespace kernelgen {

/// One instruction's position along an axis is the access's origin, plus a part
/// that depends on the thread, plus a constant.
struct Coordinate {
  Val varying;
  int64_t fixed = 0;
  /// Whether it lies within the bounds. Null if it always does.
  mlir::Value inBounds;
  /// In a view with pages, the element at which this row's run starts. The
  /// position then counts from there.
  Val run;
};

struct Access {
  enum class Kind { Load, Store, Atomic };

  /// What one instruction moves.
  struct Piece {
    std::array<Coordinate, 2> coordinates;
    std::vector<unsigned> registers;
  };

  Kind kind = Kind::Load;
  kg::Place place;
  /// Empty for the load of one number.
  Layout layout;
  /// The type of a piece.
  mlir::Type vector;
  /// Zero along an indexed axis.
  std::array<Val, 2> origin;
  std::vector<Piece> pieces;
  /// Whether the lanes of one instruction may reach different pages.
  bool spansPages = false;
  /// Whether this thread writes, among those that hold copies. Null if all do.
  mlir::Value isOwner;
  /// What is written, or what was loaded.
  Registers data;
};

/// The conjunction of two conditions, where null is true.
mlir::Value both(mlir::ImplicitLocOpBuilder &builder, mlir::Value a,
                 mlir::Value b);

} // namespace kernelgen

#endif // KERNELGEN_LIB_LOWERING_ACCESS_H
