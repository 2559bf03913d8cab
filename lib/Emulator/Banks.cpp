//===- Banks.cpp - Conflicts between the banks of LDS ---------------------===//

#include "Banks.h"

#include <algorithm>

namespace kernelgen::emu {
namespace {

constexpr unsigned maxBanks = 64;

/// A quick test for the usual case: aligned accesses, and lanes that share
/// their banks only if they share their dwords.
bool areApart(const u32 *addresses, unsigned width, unsigned banks, u64 lanes) {
  std::array<u32, maxBanks> owners;
  u32 differences = 0;
  forEachLane(lanes, [&](unsigned lane) {
    u32 dword = addresses[lane] / 4;
    owners[dword & (banks - 1)] = dword;
    differences |= addresses[lane] & (width - 1);
  });
  forEachLane(lanes, [&](unsigned lane) {
    u32 dword = addresses[lane] / 4;
    differences |= owners[dword & (banks - 1)] ^ dword;
  });
  return !differences;
}

unsigned passesOf(const u32 *addresses, unsigned bytes, unsigned banks,
                  u64 lanes) {
  std::array<PerLane<u32>, maxBanks> wanted;
  std::array<uint8_t, maxBanks> counts{};
  forEachLane(lanes, [&](unsigned lane) {
    u64 end = u64{addresses[lane]} + bytes;
    for (u64 dword = addresses[lane] / 4; 4 * dword < end; ++dword) {
      unsigned bank = dword & (banks - 1);
      if (!std::count(&wanted[bank][0], &wanted[bank][counts[bank]], dword))
        wanted[bank][counts[bank]++] = dword;
    }
  });
  return std::ranges::max(counts);
}

} // namespace

unsigned countConflicts(const BankRules &rules, const u32 *addresses,
                        unsigned bytes, u64 active) {
  const auto &[banks, masks] = rules[(bytes > 4) + (bytes > 8)];
  unsigned conflicts = 0;
  for (u64 mask : masks)
    if (mask & active &&
        !areApart(addresses, std::bit_ceil(bytes), banks, mask & active))
      conflicts += passesOf(addresses, bytes, banks, mask & active) - 1;
  return conflicts;
}

} // namespace kernelgen::emu
