//===- SynchronisationTest.cpp - Deletes each wait and each barrier -------===//
//
// Shows that the emulator's checks can fail. Only a reported fault or hazard
// counts as a catch; a wrong result does not.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"
#include "Operations/Attention/Operation.h"
#include "Redundancy.h"
#include "kernelgen/CodeObject/Hazards.h"
#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Reference/Verify.h"

#include <cstring>
#include <iostream>
#include <list>

using namespace kernelgen;

namespace {

struct Deletion {
  /// Indices of instructions. A split barrier's signal goes with its wait.
  std::vector<size_t> parts;
  bool isFault = false;
  bool isHazard = false;

  bool isCaught() const { return isFault || isHazard; }
};

/// s_wait_alu is left out: it waits for no memory operation.
std::vector<Deletion> deletionsIn(std::span<const DecodedInstruction> code) {
  std::vector<Deletion> deletions;
  for (size_t at = 0; at < code.size(); ++at) {
    std::string_view name = code[at].mnemonic();
    if (name == "s_barrier" ||
        (name.starts_with("s_wait") && name.find("cnt") != name.npos &&
         name != "s_waitcnt_depctr"))
      deletions.push_back({{at}});
    if (name != "s_barrier_signal")
      continue;
    size_t wait = at;
    while (wait + 1 < code.size() && code[wait].mnemonic() != "s_barrier_wait")
      ++wait;
    deletions.push_back({{at, wait}});
  }
  return deletions;
}

/// A wait for stores that is part of a fence between workgroups. It is needed,
/// but the emulator has one coherent memory.
bool isInFence(std::span<const DecodedInstruction> code, size_t at) {
  auto waitsForStores = [](std::string_view name) {
    return name == "s_waitcnt_vscnt" || name == "s_wait_storecnt";
  };
  return waitsForStores(code[at].mnemonic()) &&
         std::ranges::any_of(code.subspan(at), [](const auto &later) {
           return later.mnemonic().ends_with("_inv");
         });
}

/// One kernel, and what has become of its deletions.
struct Subject {
  Subject(std::span<const std::byte> bytes, std::string_view name)
      : file(bytes.begin(), bytes.end()), name(name) {
    CodeObject object = CodeObject::read(file);
    const KernelCode &kernel = object.kernel(name);
    code = disassemble(object, kernel);
    deletions = deletionsIn(code);
    // On CDNA, this much code serves only firmware that cannot preload
    // arguments.
    if (kernel.descriptor.preload && kernel.descriptor.waveSize() == 64)
      std::erase_if(deletions, [&](const Deletion &deletion) {
        return code[deletion.parts[0]].address < kernel.entry + 256;
      });
    size_t hazards = findHazards(object.arch, code).size();
    for (Deletion &deletion : deletions) {
      std::string &text = code[deletion.parts[0]].text;
      std::string original = std::exchange(text, "s_nop 0");
      deletion.isHazard = findHazards(object.arch, code).size() > hazards;
      text = original;
    }
    std::span text = std::span(object.image)
                         .subspan(kernel.entry, kernel.end - kernel.entry);
    entryInFile = std::ranges::search(file, text).begin() - file.begin();
  }

  std::vector<std::byte> without(const Deletion &deletion) const {
    constexpr uint32_t nop = 0xBF800000;
    std::vector<std::byte> patched = file;
    for (size_t at : deletion.parts)
      std::memcpy(&patched.at(entryInFile + code[at].address - code[0].address),
                  &nop, sizeof nop);
    return patched;
  }

  std::vector<std::byte> file;
  std::string name;
  size_t entryInFile = 0;
  std::vector<DecodedInstruction> code;
  std::vector<Deletion> deletions;
};

/// An emulator that first tries each launch with each deletion not yet caught.
class Saboteur : public Device {
public:
  explicit Saboteur(std::string_view wanted) : wanted(wanted) {}

  int64_t unitCount(std::string_view arch) const override {
    return emulator->unitCount(arch);
  }
  DeviceAddress allocate(std::string_view name, uint64_t bytes,
                         std::optional<DeviceAddress> place) override {
    return emulator->allocate(name, bytes, place);
  }
  void free(DeviceAddress address) override { emulator->free(address); }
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
                                           std::string_view name) override {
    if (name.find(wanted) == name.npos)
      return emulator->loadKernel(file, name);
    return std::make_unique<Kernel>(*this, subjects.emplace_back(file, name));
  }

  std::list<Subject> subjects;
  /// Of the kernels as they were built.
  EmulatorStatistics statistics;

private:
  struct Kernel : DeviceKernel {
    Kernel(Saboteur &owner, Subject &subject)
        : owner(owner), subject(subject) {}

    void launch(const LaunchShape &shape,
                std::span<const std::byte> arguments) override {
      auto run = [&](std::span<const std::byte> file) {
        owner.emulator->loadKernel(file, subject.name)
            ->launch(shape, arguments);
      };
      EmulatorStatistics intact = owner.statistics;
      for (Deletion &deletion : subject.deletions) {
        try {
          if (!deletion.isFault)
            run(subject.without(deletion));
        } catch (const Error &error) {
          deletion.isFault = error.kind() == ErrorKind::CheckFailed;
        }
      }
      owner.statistics = intact;
      run(subject.file);
    }

    Saboteur &owner;
    Subject &subject;
  };

  std::string_view wanted;
  std::unique_ptr<Device> emulator =
      createEmulator({.threads = 1, .statistics = &statistics});
};

class Deletions : public OnEachTarget {
protected:
  /// Works on every variant of the kernels whose names contain `kernels`.
  void deleteEach(const Problem &problem, std::string_view kernels) {
    Built built(problem, GetParam());
    Saboteur device(kernels);
    Program program(built.bundle, built.bundle.target(""), device);
    for (const Trial &trial : verifyPlans(program, problem, 1))
      ASSERT_EQ(trial.verdict.failure(), "");

    ASSERT_FALSE(device.subjects.empty());
    for (const Subject &subject : device.subjects) {
      EXPECT_FALSE(subject.deletions.empty()) << subject.name;
      std::span code =
          device.statistics.kernels.at(GetParam()).at(subject.name).code;
      for (const Deletion &deletion : subject.deletions) {
        ++all;
        faults += deletion.isFault;
        caught += deletion.isCaught();
        size_t at = deletion.parts[0];
        std::string why = redundancyOf(subject.code, code, at);
        std::string what = strCat(subject.name, ", `", code[at].text, "` at 0x",
                                  std::hex, code[at].address);
        EXPECT_FALSE(deletion.isFault && !why.empty())
            << what << " is needed, although " << why;
        if (deletion.isCaught())
          continue;
        if (why.empty() && isInFence(subject.code, at)) {
          std::cout << "Not checked: " << what << ": it is part of a fence\n";
          continue;
        }
        EXPECT_NE(why, "") << what << " can be deleted unnoticed";
        std::cout << "Redundant: " << what << ": " << why << '\n';
      }
    }
  }

  size_t all = 0, faults = 0, caught = 0;
};

TEST_P(Deletions, AreCaughtOrRedundant) {
  deleteEach(GemmProblem{DataType::BF16, 136, 648}, "gemm");
  deleteEach(MoeProblem{DataType::BF16, 648, 72, 4, 2}, "moe_stage1");
  deleteEach(AttentionProblem{.heads = 2,
                              .kvHeads = 1,
                              .headDim = 64,
                              .valueDim = 64,
                              .causal = true,
                              .window = 100,
                              .scale = 0.125},
             "attention");
  std::cout << GetParam() << ": of " << all << " deletions, " << faults
            << " are faults and " << caught - faults << " only hazards\n";
  // Every survivor has its reason by now. This bounds how far those may reach.
  EXPECT_GE(100 * caught, 94 * all);
}

INSTANTIATE_FOR_EACH_TARGET(Deletions);

} // namespace
