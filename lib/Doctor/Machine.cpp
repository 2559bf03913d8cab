//===- Machine.cpp - The card, and what may be said of it -----------------===//

#include "Machine.h"

#include "kernelgen/Runtime/Survey.h"
#include "kernelgen/Support/Isolation.h"
#include "kernelgen/Support/Text.h"
#include "kernelgen/Target/Target.h"

#include <cstring>
#include <filesystem>
#include <sys/utsname.h>
#include <unistd.h>

namespace kernelgen {
namespace {

/// Their values are the user's own, so a report has only their names.
constexpr std::array folderVariables{"HIP_PATH", "ROCM_PATH", "TMPDIR", "HOME"};

DriverSurvey surveyIsolated(GpuApi api) {
  std::istringstream lines(askIsolated([api] {
    DriverSurvey found = surveyDriver(api);
    std::string text = found.version;
    for (const auto &[product, targetId, units] : found.gpus)
      text += strCat('\n', targetId, ' ', units, ' ', product);
    return text;
  }));
  DriverSurvey survey;
  std::getline(lines, survey.version);
  for (GpuIdentity gpu; lines >> gpu.targetId >> gpu.units;) {
    std::getline(lines.ignore(), gpu.product);
    survey.gpus.push_back(gpu);
  }
  return survey;
}

std::string placesSearched(GpuApi api) {
  std::vector<std::string> names, folders{"the loader's path"};
  for (std::filesystem::path file : driverFiles(api))
    if (!file.has_parent_path())
      names.push_back(file);
    else if (!std::ranges::count(folders, file.parent_path().string()))
      folders.push_back(file.parent_path());
  return strCat(commaList(names), " in ", commaList(folders));
}

void addDriver(Machine &machine, GpuApi api) {
  std::string name(gpuApiNames.nameOf(api));
  DriverSurvey survey;
  try {
    survey = surveyIsolated(api);
  } catch (const Error &error) {
    machine.facts.emplace_back(name, error.what());
    machine.facts.emplace_back("looked for", placesSearched(api));
    // A user who is not in the group that owns it sees no GPU.
    const char *node = api == GpuApi::Hip ? "/dev/kfd" : "/dev/nvidiactl";
    machine.facts.emplace_back(node, access(node, R_OK | W_OK) == 0
                                         ? "can be opened"
                                         : std::strerror(errno));
    return;
  }
  machine.facts.emplace_back(name, survey.gpus.empty()
                                       ? survey.version + ", which sees no GPU"
                                       : survey.version);
  for (int ordinal = 0; ordinal < std::ssize(survey.gpus); ++ordinal) {
    const auto &[product, targetId, units] = survey.gpus[ordinal];
    // Code built without features runs whichever way they are set.
    std::string chip = targetId.substr(0, targetId.find(':'));
    bool isKnown = std::ranges::count(allChips(), chip, &Chip::name) > 0;
    machine.facts.emplace_back(strCat("GPU ", ordinal),
                               strCat(product, ", ", targetId, ", ", units,
                                      " units",
                                      !isKnown       ? " (not a target)"
                                      : machine.card ? ""
                                                     : " (the one checked)"));
    if (isKnown && !machine.card)
      machine.card = {api, ordinal, chip, units};
  }
}

} // namespace

Machine surveyMachine() {
  Machine machine;
  if (utsname system{}; uname(&system) == 0)
    machine.facts.emplace_back(
        "system", strCat(system.sysname, ' ', system.release, ", ",
                         system.machine, ", ", usableCores(), " cores"));
  // These make a GPU pass for another, or change how it runs code.
  for (const char *name : {"HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK"})
    if (const char *value = std::getenv(name))
      machine.facts.emplace_back(name, value);
  // These may hold a GPU's serial number.
  for (const char *name :
       {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"})
    if (std::getenv(name))
      machine.facts.emplace_back(name, "is set");
  addDriver(machine, GpuApi::Hip);
  if (!machine.card)
    addDriver(machine, GpuApi::Cuda);
  return machine;
}

std::string anonymous(std::string_view text) {
  std::string named(text);
  for (const char *variable : folderVariables) {
    const char *value = std::getenv(variable);
    if (!value || std::strlen(value) < 2)
      continue;
    for (size_t at = 0; (at = named.find(value, at)) != named.npos; ++at)
      named.replace(at, std::strlen(value), strCat('$', variable));
  }
  std::istringstream words(named);
  std::string line;
  for (std::string word; words >> word;) {
    size_t first = word.find_first_not_of("('\""), last = word.rfind('/');
    std::string path = word.substr(std::min(first, word.size()));
    if (startsWithAny(path, {"/", "./", "../", "$HOME/", "$TMPDIR/"}) &&
        !startsWithAny(path, {"/dev/", "/lib/", "/opt/rocm", "/usr/lib"}))
      word.replace(first, last - first, "...");
    line += (line.empty() ? "" : " ") + word;
  }
  constexpr size_t mostBytes = 1000;
  return printable(line, mostBytes);
}

} // namespace kernelgen
