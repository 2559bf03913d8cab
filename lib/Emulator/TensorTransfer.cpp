//===- TensorTransfer.cpp - The Tensor Data Mover of gfx1250 --------------===//
//
// Section 10.11 of the CDNA5 manual defines the descriptor. Dimension 0 is the
// innermost, and a row is one run of elements along it.
//
//===----------------------------------------------------------------------===//

#include "Decoders.h"
#include "Lds.h"
#include "TensorAccess.h"

namespace kernelgen::emu {
namespace {

constexpr unsigned maxRank = 5;

/// The four groups of SGPRs. The last two are zero when they are absent.
struct Groups {
  std::array<u32, 4> first{};
  std::array<u32, 8> second{};
  std::array<u32, 8> rest{};
};

struct Descriptor {
  u32 ldsAddress = 0;
  u64 globalAddress = 0;
  u32 elementBytes = 0;
  /// After every `padInterval` bytes, a load skips `padBytes` of LDS.
  u32 padInterval = UINT32_MAX;
  u32 padBytes = 0;
  /// In elements. The extents are measured from the start of the tile.
  std::array<u64, maxRank> tile{};
  std::array<u64, maxRank> extent{};
  std::array<u64, maxRank> stride{};
  bool gathers = false;
  std::array<u32, 16> rowIndices{};
};

void checkControlBits(const Groups &groups) {
  if (bitField(groups.first, 0, 30) != 1 || bitField(groups.first, 121, 5))
    failCheck("its descriptor has reserved bits set in group 0");
  if (u64 type = bitField(groups.first, 126, 2); type != 2)
    failCheck("its descriptor has type ", type, ", where 2 is required");
  if (bitField(groups.second, 0, 16))
    failCheck("its descriptor has a multicast mask, outside a cluster");
  if (bitField(groups.second, 18, 2))
    unsupported("descriptors that iterate or arrive at an LDS barrier");
}

void readPadding(const Groups &groups, Descriptor &descriptor) {
  u64 interval = bitField(groups.second, 22, 3);
  u64 amount = bitField(groups.second, 25, 7);
  if (!interval != !amount)
    failCheck("just one of its descriptor's pad interval and pad amount is "
              "zero, which is unpredictable");
  if (descriptor.tile[0] * descriptor.elementBytes % 4)
    failCheck("its descriptor pads rows that are not whole dwords");
  descriptor.padInterval = 8 << interval;
  descriptor.padBytes = 4 * (amount + 1);
}

void readRowIndices(const Groups &groups, Descriptor &descriptor) {
  unsigned width = bitField(groups.first, 30, 1) ? 32 : 16;
  u64 count = descriptor.tile[1];
  if (count > 256 / width)
    failCheck("it gathers ", count, " rows, but a descriptor holds ",
              256 / width, " indices of ", width, " bits");
  std::span indices(descriptor.rowIndices.data(), count);
  for (unsigned i = 0; i < count; ++i)
    indices[i] = bitField(groups.rest, i * width, width);
  if (!std::ranges::is_sorted(indices) &&
      std::ranges::max(indices) >= descriptor.extent[1])
    failCheck("its row index ", std::ranges::max(indices),
              " is outside the tensor's ", descriptor.extent[1],
              " rows, which is defined only if the indices never decrease");
}

Descriptor readDescriptor(const Groups &groups, bool isLoad) {
  checkControlBits(groups);
  auto second = [&](unsigned first, unsigned count) {
    return bitField(groups.second, first, count);
  };
  auto rest = [&](unsigned first, unsigned count) {
    return bitField(groups.rest, first, count);
  };
  Descriptor descriptor{.ldsAddress = groups.first[1],
                        .globalAddress = bitField(groups.first, 64, 57),
                        .elementBytes = 1U << second(16, 2),
                        .tile = {second(112, 16), second(128, 16),
                                 second(144, 16), rest(112, 16), rest(208, 16)},
                        .extent = {second(48, 32), second(80, 32), rest(0, 32),
                                   rest(32, 32), rest(176, 32)},
                        .stride = {1, second(160, 48), second(208, 48),
                                   rest(64, 48), rest(128, 48)},
                        .gathers = bitField(groups.first, 31, 1) != 0};
  if (isLoad && second(20, 1))
    readPadding(groups, descriptor);
  if (descriptor.gathers)
    readRowIndices(groups, descriptor);
  for (unsigned axis = descriptor.gathers ? 2 : 1; axis < maxRank; ++axis)
    if (descriptor.gathers || !descriptor.tile[axis])
      descriptor.tile[axis] = descriptor.extent[axis] = 1;
  return descriptor;
}

class Transfer {
public:
  Transfer(Wave &wave, const Descriptor &descriptor, bool isLoad)
      : memory(*wave.memory), counts(*wave.counts), tensors(wave),
        lds(wave, Counter::Tensor), descriptor(descriptor), isLoad(isLoad),
        ldsAddress(descriptor.ldsAddress),
        untilPadding(descriptor.padInterval) {}

  void run() {
    if (descriptor.tile[0])
      visit(maxRank - 1, 0, true);
  }

private:
  void visit(unsigned axis, u64 element, bool inBounds) {
    if (axis == 0)
      return moveRow(element, inBounds);
    for (u64 i = 0; i < descriptor.tile[axis]; ++i) {
      u64 index =
          descriptor.gathers && axis == 1 ? descriptor.rowIndices[i] : i;
      visit(axis - 1, element + index * descriptor.stride[axis],
            inBounds && index < descriptor.extent[axis]);
    }
  }

  void moveRow(u64 element, bool inBounds) {
    u32 size = descriptor.elementBytes;
    u32 bytes = descriptor.tile[0] * size;
    u32 valid =
        inBounds ? std::min<u64>(descriptor.extent[0] * size, bytes) : 0;
    u64 address = descriptor.globalAddress + element * size;
    if (isLoad) {
      counts.globalBytesRead += valid;
      counts.ldsBytesWritten += bytes;
      if (valid) {
        fill(memory.forReading(address, valid), valid);
        if (tensors.watchesReads())
          tensors.read(address, valid);
      }
      fill(nullptr, bytes - valid);
      return;
    }
    // Reading even an empty row keeps an enormous tile from running on forever.
    const std::byte *from = lds.read(ldsAddress, valid);
    if (valid) {
      std::byte *to = memory.forWriting(address, valid);
      tensors.write(address, from, valid);
      std::memcpy(to, from, valid);
    }
    counts.ldsBytesRead += valid;
    counts.globalBytesWritten += valid;
    ldsAddress += bytes;
  }

  /// Appends bytes to the tile in LDS; zeros if `from` is null.
  void fill(const std::byte *from, u32 bytes) {
    static constexpr std::array<std::byte, 1024> zeros{};
    for (u32 done = 0; done < bytes;) {
      u32 count = std::min({bytes - done, untilPadding, u32{zeros.size()}});
      const std::byte *source = from ? from + done : zeros.data();
      u32 at = 0;
      for (; at + 16 <= count; at += 16)
        lds.write<16>(ldsAddress + at, source + at);
      if (at < count)
        lds.write(ldsAddress + at, source + at, count - at);
      done += count;
      ldsAddress += count;
      untilPadding -= count;
      if (!untilPadding) {
        ldsAddress += descriptor.padBytes;
        untilPadding = descriptor.padInterval;
      }
    }
  }

  AddressSpace &memory;
  EmulatorCounts &counts;
  TensorAccess tensors;
  LdsAccess lds;
  const Descriptor &descriptor;
  bool isLoad;
  u32 ldsAddress;
  u32 untilPadding;
};

} // namespace

Action decodeTensorTransfer(Statement &statement) {
  bool isLoad = statement.name() == "tensor_load_to_lds";
  if (!isLoad && statement.name() != "tensor_store_from_lds")
    return {};
  statement.skipCachePolicy();
  std::array<Operand, 4> operands;
  for (Operand &operand : operands)
    if (statement.hasRegister())
      operand = statement.scalar();

  return [=](Wave &wave) {
    Groups groups;
    std::array places = {groups.first.data(), groups.second.data(),
                         groups.rest.data(), groups.rest.data() + 4};
    for (size_t i = 0; i < operands.size(); ++i)
      std::copy_n(&wave.sgprs[operands[i].index], operands[i].dwords,
                  places[i]);
    bool isEmpty = !bitField(groups.first, 0, 2);
    // Section 9.6 says as much of buffers and images.
    if (!isEmpty && wave.liberties && bitField(groups.first, 126, 2) != 2) {
      wave.liberties->note(liberty::wrongType, wave.current);
      isEmpty = true;
    }
    // An empty transfer is still counted.
    if (isEmpty) {
      wave.scoreboard.issue(Counter::Tensor);
      return;
    }
    Descriptor descriptor = readDescriptor(groups, isLoad);
    Transfer(wave, descriptor, isLoad).run();
  };
}

} // namespace kernelgen::emu
