//===- Operation.h - Rotary positions, and writes to a cache ----*- C++ -*-===//
//
// rope, cache-write and mla-rope differ only in what they do to which heads, so
// they share one kernel and one reference.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_OPERATIONS_ROPE_OPERATION_H
#define KERNELGEN_LIB_OPERATIONS_ROPE_OPERATION_H

#include "kernelgen/Operation/Problem.h"

namespace kernelgen {

const Declaration &declareRope();
const Declaration &declareCacheWrite();
const Declaration &declareMlaRope();
void planRope(Planner &planner);
void planCacheWrite(Planner &planner);
void planMlaRope(Planner &planner);

/// What happens to each head of one tensor, in this order.
struct HeadSteps {
  std::string tensor;
  int64_t heads = 1, width = 0;
  /// The tensor of an RMS norm's weights, if there is one.
  std::string weight;
  /// How many of its first columns turn.
  int64_t rotary = 0;
  /// The cache that gets a copy, if any, from that column on; and the tensor
  /// that divides it there, if the cache is fp8.
  std::string cache, scale;
  int64_t cacheCol = 0;

  bool changesTensor() const { return !weight.empty() || rotary != 0; }
};

/// The parameters that the three have, or lack.
struct RopeFields {
  DataType type = DataType::BF16, cacheType = DataType::BF16;
  int64_t heads = 0, kvHeads = 0, headDim = 0, valueDim = 0, rotaryDim = 0;
  int64_t pageSize = 0;
  bool interleaved = false, norm = false, unitOffset = false;
  double eps = 1e-6;

  bool hasFp8Cache() const { return bytesOf(cacheType) == 1; }
  void check() const;
};

struct RopeProblem : RopeFields {
  Parameters parameters();
  std::vector<HeadSteps> steps() const;

  static constexpr auto declaration = declareRope;
  Settings derived() const { return {{"fp8", hasFp8Cache()}}; }
  void check() const;
  std::shared_ptr<Reference> reference() const;
};

struct CacheWriteProblem : RopeFields {
  Parameters parameters();
  std::vector<HeadSteps> steps() const;

  static constexpr auto declaration = declareCacheWrite;
  Settings derived() const { return {{"fp8", hasFp8Cache()}}; }
  std::shared_ptr<Reference> reference() const;
};

struct MlaRopeProblem : RopeFields {
  MlaRopeProblem() { rotaryDim = 64; }
  int64_t latentDim = 512;

  Parameters parameters();
  std::vector<HeadSteps> steps() const;

  static constexpr auto declaration = declareMlaRope;
  Settings derived() const { return {{"fp8", hasFp8Cache()}}; }
  std::shared_ptr<Reference> reference() const;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_OPERATIONS_ROPE_OPERATION_H
