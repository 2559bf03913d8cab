//===- Target.cpp - Target ids and table look-ups -------------------------===//

#include "kernelgen/Target/Target.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <map>

namespace kernelgen {
namespace {

const Chip &findChip(std::string_view name) {
  std::string known;
  for (const Chip &chip : allChips()) {
    if (chip.name == name)
      return chip;
    known += strCat(known.empty() ? "" : ", ", chip.name);
  }
  badInput("unknown target '", name, "'; the targets are ", known);
}

[[noreturn]] void refuseFeature(const Chip &chip, std::string_view feature) {
  std::string known;
  for (std::string_view name : chip.features)
    known += strCat(known.empty() ? "" : " and ", name);
  badInput("bad feature '", feature, "' of target ", chip.name, "; it has ",
           known.empty() ? "none" : known + ", each once and with + or -");
}

} // namespace

const MatrixAtom *Architecture::findAtom(Factors factors, int64_t size) const {
  for (const MatrixAtom &atom : atoms)
    if (atom.factors == factors && atom.size() == size)
      return &atom;
  return nullptr;
}

const MatrixAtom *Architecture::findAtom(Factors factors,
                                         const Layout &accumulator) const {
  for (const MatrixAtom &atom : atoms)
    if (atom.factors == factors && atom.accumulatesInto(accumulator))
      return &atom;
  return nullptr;
}

bool Architecture::multiplies(Factors factors) const {
  return std::ranges::count(atoms, factors, &MatrixAtom::factors) != 0;
}

Target Target::parse(std::string_view id) {
  std::string text(id);
  std::ranges::transform(text, text.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  std::istringstream parts(text);
  std::string part;
  std::getline(parts, part, ':');

  Target target;
  target.chipRow = &findChip(part);
  std::map<std::string, char> signs;
  while (std::getline(parts, part, ':')) {
    std::string name = part.substr(0, part.size() - 1);
    if (!(part.ends_with('+') || part.ends_with('-')) ||
        !std::ranges::count(target.chip().features, name) ||
        !signs.emplace(name, part.back()).second)
      refuseFeature(target.chip(), part);
  }
  for (const auto &[name, sign] : signs)
    target.settings.push_back(sign + name);
  return target;
}

std::string Target::id() const {
  std::string text(chip().name);
  for (const std::string &setting : settings)
    text += strCat(':', setting.substr(1), setting.front());
  return text;
}

} // namespace kernelgen
