//===- Sabotage.cpp - Deletes parts of kernels, one at a time -------------===//

#include "Sabotage.h"

#include "kernelgen/CodeObject/Hazards.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <cstring>
#include <regex>
#include <utility>

namespace kernelgen {
namespace {

bool matches(const DecodedInstruction &instruction, const std::regex &pattern) {
  return std::regex_search(instruction.text, pattern);
}

/// With slc, glc only marks data that is read once. On an atomic it asks for
/// the old value.
bool hasScope(const DecodedInstruction &instruction) {
  static const std::regex pattern(" sc1|SCOPE_DEV|_load_.* glc$");
  return matches(instruction, pattern);
}

uint64_t scopeBitsOf(std::string_view arch, std::string_view text) {
  bool isBuffer = text.starts_with("buffer_");
  if (arch.starts_with("gfx12"))
    return uint64_t{3} << 50;
  if (text.find(" sc1") != text.npos)
    return isBuffer ? 1 << 15 : 1 << 25;
  return isBuffer || arch.starts_with("gfx11") ? 1 << 14 : 1 << 16;
}

} // namespace

std::vector<Deletion> waitsAndBarriersIn(Code code) {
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

std::vector<Deletion> fencePartsIn(Code code) {
  static const std::regex cacheOperation("^(global|buffer)_(wb|inv|gl._inv)"),
      invalidate("^(global|buffer)_\\w*inv"),
      ordersMemory("^s_barrier|vmcnt|vscnt|loadcnt|storecnt");
  std::vector<Deletion> deletions;
  if (std::ranges::none_of(
          code, [](const auto &each) { return matches(each, invalidate); }))
    return deletions;
  std::vector<bool> isInFence(code.size());
  for (size_t at = 1, start = 0; at + 1 < code.size(); ++at) {
    if (hasScope(code[at]))
      deletions.push_back({{at}, /*isOfScope=*/true});
    if (matches(code[at], cacheOperation))
      deletions.push_back({{at}});
    if (!start && (hasScope(code[at]) || matches(code[at], cacheOperation)))
      start = at;
    if (matches(code[at], invalidate))
      std::fill(isInFence.begin() + std::exchange(start, 0),
                isInFence.begin() + at + 2, true);
  }
  for (Deletion &deletion : waitsAndBarriersIn(code))
    if (size_t at = deletion.parts[0];
        isInFence[at] && matches(code[at], ordersMemory))
      deletions.push_back(std::move(deletion));
  std::ranges::sort(deletions, {}, [](const Deletion &deletion) {
    return std::pair(deletion.parts[0], deletion.isOfScope);
  });
  return deletions;
}

std::vector<size_t> paddingIn(Code code) {
  std::vector<size_t> padding;
  for (size_t at = 0; at + 1 < code.size(); ++at) {
    // Runs of s_nop 0 also fill the space before an aligned loop or entry.
    size_t end = at;
    while (end + 1 < code.size() && code[end].text == "s_nop 0")
      ++end;
    bool aligns = end > at && code[end].address % 64 == 0 &&
                  code[end].mnemonic() != "s_sendmsg";
    if (!aligns && startsWithAny(code[at].text, {"s_nop", "v_nop", "s_wait_alu",
                                                 "s_waitcnt_depctr"}))
      padding.push_back(at);
  }
  return padding;
}

std::string_view excuseFor(Code code, size_t at) {
  if (code[at].mnemonic() != "s_nop" || at == 0)
    return {};
  size_t next = at;
  while (next + 1 < code.size() && code[next].mnemonic() == "s_nop")
    ++next;
  if (startsWithAny(code[next].text, {"v_cndmask", "v_addc", "v_subb"}))
    return "before a read of a lane mask";
  if (code[next].text.starts_with("v_writelane"))
    return "before v_writelane";
  if (startsWithAny(code[at - 1].text, {"v_pk_", "v_fma_mix_"}))
    return "after a packed instruction";
  return {};
}

bool isHazardWithout(const CodeObject &object, Code code, size_t at) {
  auto isHazardIn = [&](size_t first, size_t end) {
    std::vector part(code.begin() + first, code.begin() + end);
    size_t before = findHazards(object, part).size();
    part.erase(part.begin() + static_cast<ptrdiff_t>(at - first));
    for (DecodedInstruction &instruction : part)
      if (instruction.branchTarget == code[at].address)
        instruction.branchTarget = code[at + 1].address;
    return findHazards(object, part).size() > before;
  };
  // Most wait states are for a neighbour, and that is quicker to show.
  constexpr size_t near = 24;
  return (code[at].mnemonic() == "s_nop" &&
          isHazardIn(at - std::min(at, near),
                     std::min(at + near, code.size()))) ||
         isHazardIn(0, code.size());
}

Subject::Subject(std::span<const std::byte> bytes, std::string_view name,
                 Chooser choose)
    : file(bytes.begin(), bytes.end()), name(name) {
  CodeObject object = CodeObject::read(file);
  const KernelCode &kernel = object.kernel(name);
  arch = object.arch;
  code = disassemble(object, kernel);
  deletions = choose(code);
  // On CDNA, this much code serves only firmware that cannot preload arguments.
  if (kernel.descriptor.preload && kernel.descriptor.waveSize() == 64)
    std::erase_if(deletions, [&](const Deletion &deletion) {
      return code[deletion.parts[0]].address < kernel.entry + 256;
    });
  size_t hazards = findHazards(object, code).size();
  for (Deletion &deletion : deletions) {
    if (deletion.isOfScope)
      continue;
    std::string &text = code[deletion.parts[0]].text;
    std::string original = std::exchange(text, "s_nop 0");
    deletion.isHazard = findHazards(object, code).size() > hazards;
    text = original;
  }
  std::span text =
      std::span(object.image).subspan(kernel.entry, kernel.end - kernel.entry);
  entryInFile = std::ranges::search(file, text).begin() - file.begin();
}

std::vector<std::byte> Subject::without(const Deletion &deletion) const {
  constexpr uint32_t nop = 0xBF800000;
  std::vector<std::byte> patched = file;
  for (size_t at : deletion.parts) {
    std::byte *start =
        &patched.at(entryInFile + code[at].address - code[0].address);
    if (!deletion.isOfScope) {
      for (unsigned offset = 0; offset < code[at].bytes; offset += sizeof nop)
        std::memcpy(start + offset, &nop, sizeof nop);
      continue;
    }
    uint64_t bits = 0;
    std::memcpy(&bits, start, sizeof bits);
    bits &= ~scopeBitsOf(arch, code[at].text);
    std::memcpy(start, &bits, sizeof bits);
    CodeObject object = CodeObject::read(patched);
    if (hasScope(disassemble(object, object.kernel(name))[at]))
      internalError('`', code[at].text, "` has kept its scope");
  }
  return patched;
}

std::string Subject::describe(const Deletion &deletion) const {
  size_t at = deletion.parts[0];
  if (deletion.isOfScope)
    return strCat("scope of ", code[at].mnemonic());
  if (!code[at].text.starts_with("s_wait"))
    return std::string(code[at].mnemonic());
  static const std::regex landmark("^(global_|buffer_|s_barrier|s_endpgm)");
  size_t next = at;
  while (next + 1 < code.size() && !matches(code[next], landmark))
    ++next;
  return strCat(code[at].text, " before ", code[next].mnemonic());
}

struct Saboteur::Kernel : DeviceKernel {
  Kernel(Saboteur &owner, Subject &subject) : owner(owner), subject(subject) {}

  void launch(const LaunchShape &shape,
              std::span<const std::byte> arguments) override {
    std::map<DeviceAddress, std::vector<std::byte>> saved;
    for (auto [address, bytes] : owner.workspaces) {
      saved[address].resize(bytes);
      owner.read(address, saved[address]);
    }
    auto run = [&](std::span<const std::byte> file) {
      for (const auto &[address, contents] : saved)
        owner.write(address, contents);
      owner.emulator->loadKernel(file, subject.name)->launch(shape, arguments);
    };
    EmulatorStatistics intact = owner.statistics;
    for (Deletion &deletion : subject.deletions) {
      if (deletion.isFault)
        continue;
      std::vector<std::byte> damaged = subject.without(deletion);
      try {
        run(damaged);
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

DeviceAddress Saboteur::allocate(std::string_view name, uint64_t bytes,
                                 std::optional<DeviceAddress> place) {
  DeviceAddress address = emulator->allocate(name, bytes, place);
  if (name == "workspace")
    workspaces[address] = bytes;
  return address;
}

void Saboteur::free(DeviceAddress address) {
  workspaces.erase(address);
  emulator->free(address);
}

std::unique_ptr<DeviceKernel>
Saboteur::loadKernel(std::span<const std::byte> file, std::string_view name) {
  if (name.find(wanted) != name.npos) {
    Subject subject(file, name, choose);
    if (!subject.deletions.empty())
      return std::make_unique<Kernel>(
          *this, subjects.emplace_back(std::move(subject)));
  }
  return emulator->loadKernel(file, name);
}

} // namespace kernelgen
