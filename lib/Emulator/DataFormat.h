//===- DataFormat.h - What memory instructions move -------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_EMULATOR_DATAFORMAT_H
#define KERNELGEN_LIB_EMULATOR_DATAFORMAT_H

#include "Statement.h"
#include "Wave.h"

#include <cstring>

namespace kernelgen::emu {

struct DataFormat {
  unsigned bytes = 0;
  bool isSigned = false;
  /// A d16 access uses one half of its register, and a load keeps the other.
  Half half = Half::Both;

  /// Reads the end of a mnemonic, in any family's spelling: "b128", "dwordx4".
  static std::optional<DataFormat> parse(std::string_view suffix);

  /// The part of its register that a store reads.
  Half storedHalf() const {
    return bytes < 4 && half == Half::Both ? Half::Low : half;
  }

  /// Calls `function` with the size as a constant, so that copies are inlined.
  template <typename Function>
  void withSize(Function function) const {
    auto tryEach = [&]<unsigned... Sizes>(
                       std::integer_sequence<unsigned, Sizes...>) {
      (void)((bytes == Sizes &&
              (function(std::integral_constant<unsigned, Sizes>()), true)) ||
             ...);
    };
    tryEach(std::integer_sequence<unsigned, 16, 8, 4, 2, 1, 12>());
  }

  /// `to` is the lane's first dword; the next is `stride` further on.
  template <unsigned Bytes>
  void toRegisters(const std::byte *from, u32 *to, size_t stride) const {
    if constexpr (Bytes >= 4) {
      for (size_t i = 0; i < Bytes / 4; ++i)
        std::memcpy(to + i * stride, from + 4 * i, 4);
    } else {
      u32 value = 0;
      std::memcpy(&value, from, Bytes);
      if (isSigned)
        value = signExtend(value, 8 * Bytes);
      if (half == Half::Low)
        value = (*to & 0xFFFF0000) | (value & 0xFFFF);
      else if (half == Half::High)
        value = (*to & 0xFFFF) | value << 16;
      *to = value;
    }
  }

  template <unsigned Bytes>
  std::array<std::byte, Bytes> fromRegisters(const u32 *from,
                                             size_t stride) const {
    std::array<u32, (Bytes + 3) / 4> dwords;
    for (size_t i = 0; i < dwords.size(); ++i)
      dwords[i] = from[i * stride];
    if (Bytes < 4 && half == Half::High)
      dwords[0] >>= 16;
    std::array<std::byte, Bytes> result;
    std::memcpy(result.data(), dwords.data(), Bytes);
    return result;
  }
};

/// A read-modify-write operation, on global memory or on LDS.
struct AtomicOperation {
  unsigned bytes = 0;
  /// Only a compare-and-swap uses `expected`.
  u64 (*combine)(u64 old, u64 data, u64 expected) = nullptr;
  bool compares = false;

  /// Reads a name such as "add_u32", "smax_x2" or "pk_add_bf16".
  static std::optional<AtomicOperation> parse(std::string_view name);

  /// One lane's value of this operation's size, from dword `first` of `from`.
  u64 readLane(Wave &wave, const Operand &from, unsigned lane,
               unsigned first = 0) const;
  void writeLane(Wave &wave, const Operand &to, unsigned lane, u64 value) const;
  void checkAlignment(u64 address) const;
};

} // namespace kernelgen::emu

#endif // KERNELGEN_LIB_EMULATOR_DATAFORMAT_H
