//===- Sabotage.h - Deletes parts of kernels, one at a time -----*- C++ -*-===//
//
// Shows that the checks can fail. Only a reported fault or hazard counts as a
// catch; a wrong result does not.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_TEST_E2E_SABOTAGE_H
#define KERNELGEN_TEST_E2E_SABOTAGE_H

#include "kernelgen/CodeObject/Disassembler.h"
#include "kernelgen/Emulator/Emulator.h"

#include <list>

namespace kernelgen {

using Code = std::span<const DecodedInstruction>;

struct Deletion {
  /// Indices of instructions. A split barrier's signal goes with its wait.
  std::vector<size_t> parts;
  /// The instruction stays, and loses its scope.
  bool isOfScope = false;
  bool isFault = false;
  bool isHazard = false;

  bool isCaught() const { return isFault || isHazard; }
};

/// s_wait_alu is left out: it waits for no memory operation.
std::vector<Deletion> waitsAndBarriersIn(Code code);
/// Each cache operation and scope, and the barriers and waits for global memory
/// that lie among them.
std::vector<Deletion> fencePartsIn(Code code);
/// Each s_nop, v_nop and s_wait_alu, which only a hazard can miss.
std::vector<size_t> paddingIn(Code code);
bool isHazardWithout(const CodeObject &object, Code code, size_t at);
/// Names the pattern, if that padding is of one of those that the compiler
/// inserts and no manual asks for.
std::string_view excuseFor(Code code, size_t at);

using Chooser = std::vector<Deletion> (*)(Code);

/// One kernel, and what has become of its deletions.
struct Subject {
  Subject(std::span<const std::byte> bytes, std::string_view name,
          Chooser choose);

  std::vector<std::byte> without(const Deletion &deletion) const;
  /// What goes, without its registers.
  std::string describe(const Deletion &deletion) const;

  std::vector<std::byte> file;
  std::string name, arch;
  size_t entryInFile = 0;
  std::vector<DecodedInstruction> code;
  std::vector<Deletion> deletions;
};

/// An emulator that first tries each launch with each deletion not yet caught.
class Saboteur : public Device {
public:
  /// Works on the kernels whose names contain `wanted`.
  explicit Saboteur(Chooser choose, std::string_view wanted = "")
      : choose(choose), wanted(wanted) {}

  int64_t unitCount(std::string_view arch) const override {
    return emulator->unitCount(arch);
  }
  DeviceAddress allocate(std::string_view name, uint64_t bytes,
                         std::optional<DeviceAddress> place) override;
  void free(DeviceAddress address) override;
  void write(DeviceAddress to, std::span<const std::byte> from) override {
    emulator->write(to, from);
  }
  void read(DeviceAddress from, std::span<std::byte> to) override {
    emulator->read(from, to);
  }
  void fill(DeviceAddress to, std::byte value, uint64_t bytes) override {
    emulator->fill(to, value, bytes);
  }
  std::unique_ptr<DeviceKernel> loadKernel(std::span<const std::byte> file,
                                           std::string_view name) override;

  std::list<Subject> subjects;
  /// Of the kernels as they were built.
  EmulatorStatistics statistics;

private:
  struct Kernel;

  Chooser choose;
  std::string_view wanted;
  /// The size of each. A launch that stops leaves its counters there half-way.
  std::map<DeviceAddress, uint64_t> workspaces;
  std::unique_ptr<Device> emulator =
      createEmulator({.threads = 1, .statistics = &statistics});
};

} // namespace kernelgen

#endif // KERNELGEN_TEST_E2E_SABOTAGE_H
