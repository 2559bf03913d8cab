//===- Memory.cpp - Sparse, 64-bit global memory --------------------------===//

#include "Memory.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <algorithm>
#include <sys/mman.h>

namespace kernelgen::emu {
namespace {

constexpr u64 pageBytes = 4096;
constexpr u64 maxTensorBytes = u64{1} << 42;

/// Tensors are so far apart that no 32-bit offset or lost carry leads from one
/// to another. Bit 31 of their addresses is set, to expose a sign extension.
constexpr u64 spacing = u64{16} << 30;
constexpr u64 firstAddress = 0x1000'8000'0000;

std::string describe(const Region &region) {
  return strCat(quote(region.name), " (", region.bytes, " bytes at ",
                Hex{region.base}, ')');
}

/// An empty tensor still owns its address.
u64 endOf(const Region &region) {
  return region.base + std::max<u64>(region.bytes, 1);
}

} // namespace

void Unmap::operator()(std::byte *pages) const { munmap(pages, bytes); }

Pages mapPages(size_t bytes, std::string_view what) {
  void *pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED)
    internalError("the host has no address space for ", what);
  return {static_cast<std::byte *>(pages), Unmap{bytes}};
}

u64 Memory::findRoom(u64 bytes) const {
  u64 address = firstAddress;
  for (const auto &[base, tensor] : tensors) {
    if (address + bytes + spacing / 2 <= base)
      break;
    while (address < endOf(tensor.region) + spacing / 2)
      address += spacing;
  }
  return address;
}

u64 Memory::allocate(std::string_view name, u64 bytes,
                     std::optional<u64> place) {
  if (bytes > maxTensorBytes)
    badInput("tensor ", quote(name), " has ", bytes,
             " bytes; the limit is 4 TiB");
  Region region{std::string(name), place ? *place : findRoom(bytes), bytes};
  if (region.base < pageBytes || region.base >= tensorAddressLimit - bytes)
    badInput("cannot place ", describe(region), ": tensors lie from ",
             Hex{pageBytes}, " up to ", Hex{tensorAddressLimit});
  for (const auto &[base, tensor] : tensors)
    if (base < endOf(region) && region.base < endOf(tensor.region))
      badInput("cannot place ", describe(region), ": it overlaps ",
               describe(tensor.region));

  // The host address is aligned as the device's is, which atomics need.
  Pages pages = mapPages(bytes + pageBytes, describe(region));
  region.host = pages.get() + region.base % pageBytes;
  tensors.emplace(region.base, Tensor{region, std::move(pages)});
  return region.base;
}

void Memory::free(u64 address) {
  if (!tensors.erase(address))
    badInput("cannot free ", Hex{address}, ": no tensor starts there");
}

std::span<std::byte> Memory::bytesAt(u64 address, u64 count) {
  if (!count)
    return {};
  auto after = tensors.upper_bound(address);
  if (after != tensors.begin()) {
    const Region &region = std::prev(after)->second.region;
    if (region.holds(address, count))
      return {region.host + (address - region.base), count};
  }
  badInput("no tensor holds the ", count, " bytes at ", Hex{address});
}

std::vector<Region> Memory::regions() const {
  std::vector<Region> result;
  result.reserve(tensors.size());
  for (const auto &[base, tensor] : tensors)
    result.push_back(tensor.region);
  return result;
}

void AddressSpace::find(u64 address, u64 bytes, std::string_view verb) {
  auto after = std::ranges::upper_bound(regions, address, {}, &Region::base);
  if (after != regions.begin() && after[-1].holds(address, bytes)) {
    recent = &after[-1];
    return;
  }
  auto distance = [&](const Region &region) {
    return address < region.base ? region.base - address
                                 : address - std::min(address, endOf(region));
  };
  failCheck("it ", verb, ' ', bytes, " bytes at ", Hex{address},
            ", outside every tensor; the nearest is ",
            describe(*std::ranges::min_element(regions, {}, distance)));
}

void AddressSpace::refuseWrite(u64 address) const {
  failCheck("it writes at ", Hex{address}, ", in the read-only ",
            describe(*recent));
}

} // namespace kernelgen::emu
