//===- Deletions.cpp - How much damage to our kernels is caught -----------===//
//
//   deletions fences BUNDLE...    each part of each fence between workgroups
//   deletions padding FILE...     each s_nop of these code objects, and a
//                                 sample of their v_nop and s_wait_alu
//
// Lists the survivors on standard error, and prints a table.
//
//===----------------------------------------------------------------------===//

#include "Sabotage.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Reference/Verify.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"

#include <iostream>
#include <random>

using namespace kernelgen;

namespace {

struct Tally {
  size_t all = 0, caught = 0;
};

/// By target, and then by what was deleted.
using Table = std::map<std::pair<std::string, std::string>, Tally>;

void count(Tally &tally, bool isCaught) {
  ++tally.all;
  tally.caught += isCaught;
}

void deleteFences(const char *folder, Table &table) {
  Bundle bundle = Bundle::open(folder);
  Problem problem = problemFromJson(bundle.manifest().problem);
  for (const TargetSpec &target : bundle.manifest().targets) {
    Saboteur device(fencePartsIn);
    Program program(bundle, target, device);
    verifyPlans(program, problem, /*seed=*/0);
    for (const Subject &subject : device.subjects) {
      std::span counts =
          device.statistics.kernels[subject.arch][subject.name].code;
      for (const Deletion &deletion : subject.deletions) {
        size_t at = deletion.parts[0];
        if (counts.empty() || !counts[at].instructions) {
          count(table[{subject.arch, "never executed"}], deletion.isCaught());
          continue;
        }
        count(table[{subject.arch, subject.describe(deletion)}],
              deletion.isCaught());
        if (!deletion.isCaught())
          std::cerr << folder << ", " << subject.name << ": "
                    << subject.describe(deletion) << " at 0x" << std::hex
                    << subject.code[at].address << std::dec << '\n';
      }
    }
  }
}

void deletePadding(const char *path, Table &table) {
  constexpr size_t sampled = 4;
  CodeObject object = CodeObject::read(MappedFile(path).bytes(), path);
  for (const KernelCode &kernel : object.kernels) {
    std::vector<DecodedInstruction> code = disassemble(object, kernel);
    std::vector<size_t> padding = paddingIn(code);
    std::ranges::shuffle(padding, std::mt19937(code.size()));
    for (size_t others = 0; size_t at : padding) {
      std::string name(code[at].mnemonic());
      if (name != "s_nop" && ++others > sampled)
        continue;
      bool isCaught = isHazardWithout(object, code, at);
      std::string_view excuse = isCaught ? "" : excuseFor(code, at);
      if (!excuse.empty())
        name += strCat(", needless ", excuse);
      count(table[{object.arch, name}], isCaught);
      if (!isCaught && excuse.empty())
        std::cerr << path << " at 0x" << std::hex << code[at].address
                  << std::dec << ": " << code[at - (at > 0)].text << " | "
                  << code[at].text << " | " << code[at + 1].text << '\n';
    }
  }
}

} // namespace

int main(int argc, char **argv) try {
  std::string_view what = argc > 2 ? argv[1] : "";
  if (what != "fences" && what != "padding")
    badInput("the arguments are `fences BUNDLE...` or `padding FILE...`");
  Table table;
  for (const char *path : std::span(argv, argc).subspan(2))
    (what == "fences" ? deleteFences : deletePadding)(path, table);
  std::cout << "| Target | Deleted | Times | Caught |\n|---|---|---|---|\n";
  for (const auto &[row, tally] : table)
    std::cout << "| " << row.first << " | " << row.second << " | " << tally.all
              << " | " << tally.caught << " |\n";
} catch (const Error &error) {
  std::cerr << "deletions: " << error.what() << '\n';
  return 2;
}
