//===- VectorTable.h - What vector instructions compute ---------*- C++ -*-===//
//
// An operation is a function of one lane's values. Everything else is done
// around it, in VectorAlu.cpp: modifiers, EXEC, packing, and 16-bit types,
// which are widened to 32 bits on the way in and narrowed on the way out.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_LIB_EMULATOR_VECTORTABLE_H
#define KERNELGEN_LIB_EMULATOR_VECTORTABLE_H

#include "Bits.h"
#include "HostCpu.h"

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace kernelgen::emu {

constexpr unsigned maxSources = 4;

struct SourceLanes {
  const u32 *low = nullptr;
  const u32 *high = nullptr;
};
using Sources = std::array<SourceLanes, maxSources>;

struct Results {
  alignas(32) PerLane<u32> low;
  alignas(32) PerLane<u32> high;
  /// The outcome of a comparison, or a carry: all ones or all zeros.
  alignas(32) PerLane<u32> flags;
};

using LaneLoop = void (*)(const Sources &, Results &, unsigned lanes);

/// The result of an operation that also sets a bit in a lane mask.
template <typename T>
struct Flagged {
  T value;
  bool flag;
};

namespace detail {

template <typename T>
T loadLane(SourceLanes from, size_t lane) {
  if constexpr (std::is_same_v<T, bool>)
    return from.low[lane];
  else if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(u64{from.high[lane]} << 32 | from.low[lane]);
  else
    return std::bit_cast<T>(from.low[lane]);
}

template <typename T>
void storeLane(Results &to, size_t lane, T value) {
  if constexpr (std::is_same_v<T, bool>) {
    to.flags[lane] = -u32{value};
  } else if constexpr (std::is_same_v<T, float>) {
    to.low[lane] = canonicalBits(value);
  } else if constexpr (std::is_same_v<T, double>) {
    storeLane(to, lane,
              __builtin_isnan(value) ? u64{0x7FF8} << 48
                                     : std::bit_cast<u64>(value));
  } else if constexpr (std::is_integral_v<T>) {
    to.low[lane] = value;
    if constexpr (sizeof(T) == 8)
      to.high[lane] = value >> 32;
  } else {
    storeLane(to, lane, value.value);
    storeLane(to, lane, value.flag);
  }
}

template <auto Function, typename R, typename... Parameters>
[[gnu::always_inline]] inline void mapLanes(R (*)(Parameters...), Sources from,
                                            Results &to, unsigned lanes) {
  [&]<size_t... I>(std::index_sequence<I...>) __attribute__((always_inline)) {
// Tells the compiler that the loop needs no scalar remainder.
#pragma clang loop interleave_count(2)
    for (size_t lane = 0; lane < lanes / 32 * 32; ++lane)
      storeLane(to, lane, Function(loadLane<Parameters>(from[I], lane)...));
  }(std::index_sequence_for<Parameters...>());
}

template <auto Function>
void runLoop(const Sources &from, Results &__restrict to, unsigned lanes) {
  mapLanes<Function>(+Function, from, to, lanes);
}

} // namespace detail

template <auto Function>
LaneLoop laneLoop() {
  return forThisHost<detail::runLoop<Function>>();
}

struct VectorOperation {
  /// One letter of Type for each destination, then for each source, as the text
  /// lists them. These stand for sources that the text does not list:
  ///   D  the destination    V  VCC    N  the lane's number
  ///   T  the truth table    Z  zero    S  neg_lo, which marks signed inputs
  std::string destinations;
  std::string sources;
  LaneLoop loop;
};

/// Names lack their `v_` prefix. The saturating form of an integer operation is
/// listed as `NAME.clamp`, the form for MODE.FP16_OVFL as `NAME.ovfl`, and one
/// that gfx90a runs without subnormals as `NAME.flush`.
class VectorTable {
public:
  /// `signature` is "destinations:sources"; `names` are separated by spaces.
  void add(std::string_view names, std::string_view signature, LaneLoop loop);

  template <auto Function>
  void add(std::string_view names, std::string_view signature) {
    add(names, signature, laneLoop<Function>());
  }

  static const VectorOperation *find(std::string_view name);

private:
  std::unordered_map<std::string, VectorOperation> operations;
};

void addIntegerOperations(VectorTable &table);
void addFloatOperations(VectorTable &table);
void addDotProducts(VectorTable &table);

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_VECTORTABLE_H
