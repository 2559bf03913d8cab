//===- SynchronisationTest.cpp - Deletes each wait and each barrier -------===//
//
// Shows that the emulator's checks can fail. Only a reported fault or hazard
// counts as a catch; a wrong result does not.
//
//===----------------------------------------------------------------------===//

#include "Harness.h"
#include "kernelgen/CodeObject/Hazards.h"
#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Reference/Verify.h"

#include <cstring>
#include <iostream>
#include <list>
#include <regex>
#include <set>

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

/// The registers that some text names, as letter and number. VGPRs 256 apart
/// look alike, which can only make two sets overlap.
std::set<std::pair<char, int>> registersIn(const std::string &text) {
  static const std::regex name(R"(\b([vs])\[?(\d+)(?::(\d+))?|exec|cmpx)");
  std::set<std::pair<char, int>> registers;
  for (std::sregex_iterator at(text.begin(), text.end(), name), end; at != end;
       ++at) {
    const std::smatch &match = *at;
    if (!match[1].matched) {
      registers.emplace('e', 0);
      continue;
    }
    for (int i = std::stoi(match[2]);
         i <= std::stoi(match[match[3].matched ? 3 : 2]); ++i)
      registers.emplace(*match[1].first, i % 256);
  }
  return registers;
}

bool matches(const std::string &text, const char *pattern) {
  return std::regex_search(text, std::regex(pattern));
}

/// s_wait_xcnt keeps the sources of memory instructions from being overwritten.
bool guardsNoRegister(std::span<const InstructionStatistics> code, size_t at) {
  const std::string drains = "^s_(c?branch|barrier|endpgm|wait_xcnt 0x0";
  std::set<std::pair<char, int>> sources = {{'e', 0}};
  bool hasOnlyLoads = true;
  for (size_t i = at;
       i-- > 0 && !matches(code[i].text, (drains + ")").c_str());) {
    const std::string &text = code[i].text;
    if (!matches(text, "^(global_|buffer_|scratch_|s_load)"))
      continue;
    bool isLoad = matches(text, "_load_");
    hasOnlyLoads &= isLoad;
    sources.merge(registersIn(isLoad ? text.substr(text.find(',')) : text));
  }
  const std::string ends = drains + (hasOnlyLoads ? "|wait_loadcnt 0x0)" : ")");
  for (size_t i = at + 1; !matches(code[i].text, ends.c_str()); ++i) {
    const std::string &text = code[i].text;
    if (matches(text, "^(s_cmp|tensor_)|_store"))
      continue;
    // What an instruction writes comes first, or second if it is a carry.
    size_t end = text.find(
        ',', matches(text, "^v_.*(_co_|div_scale)") ? text.find(',') + 1 : 0);
    std::string written = text.substr(0, end);
    if (size_t half = text.find("::"); half != std::string::npos)
      written += text.substr(half, text.find(',', half) - half);
    for (std::pair<char, int> name : registersIn(written))
      if (sources.contains(name))
        return false;
  }
  return true;
}

/// LLVM waits for all loads before a loop that uses one, even if the loop starts
/// with that wait.
bool isRepeatedInTime(std::span<const InstructionStatistics> code, size_t at) {
  std::set<std::pair<char, int>> loaded;
  for (const InstructionStatistics &other : code)
    if (matches(other.text, "^(buffer|global)_load(?!.* lds)"))
      loaded.merge(registersIn(other.text.substr(0, other.text.find(','))));
  for (size_t i = at + 1; !code[i].text.starts_with(code[at].text);) {
    const std::string &text = code[i].text;
    if (matches(text, "^(s_cbranch|s_barrier|s_endpgm|ds_|buffer_|global_)") ||
        std::ranges::any_of(registersIn(text),
                            [&](auto name) { return loaded.contains(name); }))
      return false;
    ++i;
    if (text.starts_with("s_branch ")) {
      auto words = static_cast<int16_t>(std::stoi(text.substr(text.find(' '))));
      i = std::ranges::find(code, code[i].address + 4 * int64_t{words},
                            &InstructionStatistics::address) -
          code.begin();
    }
  }
  return true;
}

/// Why deleting the instruction at `at` changes nothing, or else empty. This
/// reads the code and the counts, and relies on none of the emulator's checks.
std::string redundancyOf(std::span<const InstructionStatistics> code,
                         size_t at) {
  if (!code[at].instructions)
    return {};
  if (code[at].text.starts_with("s_wait") && !code[at].operationsAwaited)
    return "nothing that it covers is ever in flight";
  if (code[at].text.starts_with("s_wait_xcnt") && guardsNoRegister(code, at))
    return "no register that it guards is overwritten";
  if (code[at].text == "s_waitcnt vmcnt(0)" && isRepeatedInTime(code, at))
    return "the same wait follows before anything needs it";
  return {};
}

class Deletions : public OnEachTarget {
protected:
  /// Works on every variant of the kernels whose names contain `kernels`.
  void deleteEach(const Problem &problem, std::string_view kernels) {
    Built built(problem, GetParam());
    Saboteur device(kernels);
    Program program(built.bundle, built.bundle.target(""), device);
    for (const Trial &trial : verifyPlans(program, problem, 1))
      ASSERT_EQ(trial.verdict.failure(), "");

    size_t all = 0, faults = 0, caught = 0;
    for (const Subject &subject : device.subjects) {
      std::span code =
          device.statistics.kernels.at(GetParam()).at(subject.name).code;
      for (const Deletion &deletion : subject.deletions) {
        ++all;
        faults += deletion.isFault;
        caught += deletion.isCaught();
        if (deletion.isCaught())
          continue;
        size_t at = deletion.parts[0];
        std::string why = redundancyOf(code, at);
        std::string what = strCat(subject.name, ", `", code[at].text, "` at 0x",
                                  std::hex, code[at].address);
        EXPECT_NE(why, "") << what << " can be deleted unnoticed";
        std::cout << "Redundant: " << what << ": " << why << '\n';
      }
    }
    std::cout << kernels << " on " << GetParam() << ": of " << all
              << " deletions, " << faults << " are faults and "
              << caught - faults << " only hazards\n";
    EXPECT_GE(all, 20);
    EXPECT_GE(100 * caught, 90 * all);
  }
};

TEST_P(Deletions, Gemm) {
  deleteEach(GemmProblem{DataType::BF16, 136, 648}, "gemm");
}

TEST_P(Deletions, Moe) {
  deleteEach(MoeProblem{DataType::BF16, 648, 72, 4, 2}, "moe_stage1");
}

TEST_P(Deletions, Attention) {
  deleteEach(AttentionProblem{.heads = 2,
                              .kvHeads = 1,
                              .headDim = 64,
                              .valueDim = 64,
                              .causal = true,
                              .scale = 0.125},
             "attention");
}

INSTANTIATE_FOR_EACH_TARGET(Deletions);

} // namespace
