//===- Targets.cpp - kernel-gen targets -----------------------------------===//

#include "Commands.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Names.h"
#include "kernelgen/Support/Text.h"
#include "kernelgen/Target/Target.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

namespace kernelgen {
namespace {

using Words = std::vector<std::string>;

constexpr EnumNames<Family, 7> families{
    {"cdna2", "cdna3", "cdna4", "cdna5", "rdna3", "rdna4", "hopper"}};
constexpr EnumNames<Staging, 4> stagings{{"registers", "direct", "tdm", "tma"}};
constexpr EnumNames<Evidence, 3> evidences{
    {"compiled", "emulated", "hardware"}};

constexpr std::string_view legend =
    "Staging is how tiles reach LDS. Evidence is the strongest check that the "
    "kernels have passed:\nthey compiled, their binaries ran in the emulator, "
    "or they ran on hardware.\n";

/// The matrix instructions that kernels use.
Words matrixShapesOf(const Architecture &arch) {
  Words shapes;
  for (const MatrixAtom &atom : arch.atoms) {
    std::string shape =
        atom.isWarpgroup()
            ? strCat("wgmma 64xNx", atom.depth())
            : strCat(atom.intrinsic.substr(0, atom.intrinsic.find('.')), ' ',
                     atom.size(), 'x', atom.size(), 'x', atom.depth());
    if (!std::ranges::count(shapes, shape))
      shapes.push_back(shape);
  }
  return shapes;
}

Words featuresOf(const Architecture &arch) {
  Words features;
  if (!arch.transposingRead.sourceLane.empty())
    features.emplace_back("transposing-reads");
  if (arch.roundsToBf16)
    features.emplace_back("bf16-rounding");
  for (DataType type : arch.pairAtomics)
    features.push_back(strCat(nameOf(type), "-atomics"));
  return features;
}

void printJson() {
  auto list = nlohmann::ordered_json::array();
  for (const Chip &chip : allChips()) {
    const Architecture &arch = *chip.architecture;
    list.push_back({{"name", chip.name},
                    {"product", chip.product},
                    {"family", families.nameOf(arch.family)},
                    {"evidence", evidences.nameOf(chip.evidence)},
                    {"units", chip.computeUnits},
                    {"wave_size", arch.waveSize},
                    {"lds_bytes", arch.sharedBytes},
                    {"lds_banks", arch.banks.banks},
                    {"staging", stagings.nameOf(arch.staging)},
                    {"matrix", matrixShapesOf(arch)},
                    {"features", featuresOf(arch)},
                    {"target_id_features", chip.features}});
  }
  std::cout << nlohmann::ordered_json{{"targets", list}}.dump(2) << '\n';
}

void printTable() {
  Table table({"target", "product", "family", "evidence", "wave", "LDS KiB",
               "staging", "matrix", "features"});
  for (const Chip &chip : allChips()) {
    const Architecture &arch = *chip.architecture;
    Words features = featuresOf(arch);
    table.addRow({strCat(chip.name), strCat(chip.product),
                  strCat(families.nameOf(arch.family)),
                  strCat(evidences.nameOf(chip.evidence)),
                  strCat(arch.waveSize), strCat(arch.sharedBytes / 1024),
                  strCat(stagings.nameOf(arch.staging)),
                  commaList(matrixShapesOf(arch)),
                  features.empty() ? "-" : commaList(features)});
  }
  std::cout << table << '\n' << legend;
}

} // namespace

void addTargetsCommand(CLI::App &app) {
  CLI::App *command = app.add_subcommand(
      "targets", "List the targets, their features and how each was checked");
  CLI::Option *json = command->add_flag("--json")->description("Print JSON");
  command->callback([json] { *json ? printJson() : printTable(); });
}

} // namespace kernelgen
