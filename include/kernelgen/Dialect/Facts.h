//===- Facts.h - What follows from how a value is made ----------*- C++ -*-===//

#ifndef KERNELGEN_DIALECT_FACTS_H
#define KERNELGEN_DIALECT_FACTS_H

#include "kernelgen/Dialect/Dialect.h"

namespace kernelgen::kg {

/// The greatest power of two, up to 2^30, that surely divides an integer.
int64_t knownMultiple(mlir::Value value);

/// A bound on an integer that is not negative.
std::optional<int64_t> knownMax(mlir::Value value);

/// The most columns, up to 16 bytes, that can be accessed as one aligned vector
/// that lies wholly inside or wholly outside the bounds.
int64_t alignedWidth(const Place &place);

/// The view of that place if it has pages, or else null.
ViewOp pagedViewOf(const Place &place);

/// An access of so many rows falls into aligned runs of this many, each of
/// which lies in one page.
int64_t rowsInOnePage(const Place &place, int64_t rows);

/// The rows in one transfer, where each of those waves starts those for its
/// stripe of a tile in pages. An engine that `gathers` takes several pages of
/// one row.
int64_t rowsPerTransfer(const Place &place, SharedType tile, unsigned waves,
                        bool gathers);

/// The ops of a shared tile's own block that read it or its transpose, or that
/// hold such an op.
llvm::SmallVector<mlir::Operation *> readersOf(mlir::Value shared);

/// How a load from shared memory can use the target's transposing read, where
/// that takes fewer instructions: what each lane reads, and what it then holds.
struct TransposedLoad {
  Layout read, held;
};
std::optional<TransposedLoad> asTransposedLoad(LoadOp load);

/// The layout of the codes that `kg.unpack` makes numbers of that layout from.
Layout codeLayoutFor(const Layout &numbers, Coding coding);

/// An access that stays within this many bytes needs only 32-bit offsets.
inline constexpr int64_t maxOffsetBytes = (int64_t{1} << 31) - 1;

/// Whether an access of that shape does. Its offsets count from the view's
/// start along the axes in `fromStart`, and from its own origin along others.
bool offsetsFit(const Place &place, Point shape, std::array<bool, 2> fromStart);

/// The bytes of that tile that a lane can copy at a time.
int64_t copyWidth(const Place &place, SharedType tile);

/// What a lane loads straight into shared memory: 16 bytes, or of shorter
/// rows 4.
int64_t directLoadBytes(SharedType tile);

/// Whether the target's lanes can load that tile straight into shared memory.
bool canLoadToShared(const Place &place, SharedType tile);

/// The loads that every wave starts for such a tile. Some may start more.
unsigned loadsToShared(const Architecture &arch, unsigned waves,
                       SharedType tile);

/// If all that a conversion does is to give the two lanes that differ in one
/// bit each other's elements too, that bit.
std::optional<unsigned> pooledLaneBit(ConvertOp op);

/// Which threads copy which part of a fetched tile. With `inStripes`, a wave's
/// rows lie together.
Layout fetchLayout(const Architecture &arch, unsigned waves, SharedType tile,
                   bool inStripes = false);

/// Limits of the tensor data mover: the bytes in a row that it can pad, the
/// padding, and the rows in one gather.
inline constexpr int64_t minTransferRow = 16, maxTransferRow = 1024;
inline constexpr int64_t maxTransferPad = 512;
inline constexpr int64_t maxGatherRows = 16;
inline constexpr int64_t maxShortIndex = 65535;

/// The waves that a producer adds to a kernel, the most that it can serve, and
/// the bytes that one of its lanes copies at a time.
inline constexpr unsigned producerWaves = 4, maxConsumerWaves = 8;
inline constexpr int64_t copyBytes = 16;
/// Where a warpgroup's product is turned, it leaves out unwanted rows in runs
/// of this many.
inline constexpr int64_t turnedRowGranule = 32;

/// Every tensor map has four axes: a view's columns, the rows of one tile, and
/// the low and the high part of a byte offset, which wraps at 64 bits. So one
/// map serves views at any offset and of any height. These are the bits at
/// which the two parts start.
inline constexpr unsigned mapLowBit = 4, mapHighBit = 34;
inline constexpr int64_t maxMapRows = 256;

/// The part of a tile that a map describes: all of it, or rows of one page.
SharedType boxOf(const Place &place, SharedType tile);

/// A wave's results can leave through an outbox in shared memory, as whole
/// vectors. Each row is followed by a gap.
inline constexpr int64_t outboxRows = 16, leastOutboxCols = 16, outboxGap = 8;

/// The neighbouring columns that a wave stores, or 0 if it cannot use the
/// outbox.
int64_t outboxWidth(StoreOp store);

/// Whether no op of the kernel writes the tensor behind a view.
bool isReadOnly(ViewOp view);

/// The products that directly follow each other, of which `op` is one.
llvm::SmallVector<MmaOp> runOf(MmaOp op);

/// Whether 16 bits can index the view's rows and the one after them. Only then
/// do `maxGatherRows` indices fit a descriptor; otherwise half as many do.
bool hasShortIndices(mlir::Value view);

/// The bytes of shared memory that a reduction or scan needs to cross waves.
int64_t scratchBytes(ReduceOp op);
int64_t scratchBytes(ScanOp op);

} // namespace kernelgen::kg

#endif // KERNELGEN_DIALECT_FACTS_H
