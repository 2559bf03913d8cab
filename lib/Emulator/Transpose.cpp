//===- Transpose.cpp - Loads that transpose a matrix ----------------------===//

#include "Transpose.h"

#include "Statement.h"

namespace kernelgen::emu {
namespace {

template <unsigned Bits>
u32 elementOf(const std::byte *row, unsigned index) {
  unsigned first = index * Bits;
  u16 window = 0;
  std::memcpy(&window, row + first / 8, first % 8 + Bits > 8 ? 2 : 1);
  return bitField(window, first % 8, Bits);
}

template <unsigned Bits, unsigned Elements, auto SourceLane>
void trade(const PerLane<const std::byte *> &rows, u32 *to, unsigned lanes) {
  for (unsigned lane = 0; lane < lanes; ++lane) {
    __uint128_t result = 0;
#pragma GCC unroll 16
    for (unsigned e = 0; e < Elements; ++e)
      result |= __uint128_t{elementOf<Bits>(rows[SourceLane(lane, e)],
                                            lane % Elements)}
                << e * Bits;
    for (unsigned dword = 0; dword < Bits * Elements / 32; ++dword)
      to[dword * lanes + lane] = result >> 32 * dword;
  }
}

template <unsigned Bits, unsigned Elements, auto SourceLane>
constexpr Transpose transpose{Bits * Elements / 8,
                              trade<Bits, Elements, SourceLane>};

// clang-format off
constexpr std::pair<std::string_view, Transpose> transposes[] = {
  {"ds_read_b64_tr_b16", transpose<16, 4, [](unsigned l, unsigned e) { return (l & 48) + 4 * e + l / 4 % 4; }>},
  {"ds_read_b64_tr_b8", transpose<8, 8, [](unsigned l, unsigned e) { return (l & 48) + 2 * e + l / 8 % 2; }>},
  {"ds_read_b96_tr_b6", transpose<6, 16, [](unsigned l, unsigned e) { return (l & 48) + e; }>},
  {"ds_read_b64_tr_b4", transpose<4, 16, [](unsigned l, unsigned e) { return (l & 48) + e; }>},
  {"ds_load_tr16_b128 global_load_tr16_b128 global_load_tr_b128",
   transpose<16, 8, [](unsigned l, unsigned e) { return (l & 24) + e; }>},
  {"ds_load_tr8_b64 global_load_tr8_b64 global_load_tr_b64",
   transpose<8, 8, [](unsigned l, unsigned e) { return (l & 16) + (l & 8) / 2 + e % 4 + e / 4 * 8; }>},
  {"ds_load_tr4_b64 global_load_tr4_b64",
   transpose<4, 16, [](unsigned l, unsigned e) { return l / 16 * 8 + e % 8 + e / 8 * 16; }>},
};
// clang-format on

} // namespace

std::optional<Transpose> Transpose::parse(std::string_view mnemonic) {
  for (const auto &[names, found] : transposes)
    if (isOneOf(mnemonic, names))
      return found;
  return std::nullopt;
}

} // namespace kernelgen::emu
