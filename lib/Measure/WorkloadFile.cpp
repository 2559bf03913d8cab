//===- WorkloadFile.cpp - Reading a file of workloads ---------------------===//

#include "kernelgen/Measure/Workload.h"
#include "kernelgen/Support/Json.h"

namespace kernelgen {
namespace {

constexpr std::string_view workloadFormat = "kernel-gen-workloads";
constexpr int64_t workloadVersion = 1;
constexpr uint64_t maxFileBytes = 1 << 20;
constexpr size_t maxEntries = 1024;

LabelledWorkloads readEntry(const JsonField &entry) {
  constexpr std::array<std::string_view, 5> fields{"label", "problem", "sizes",
                                                   "batch", "topk"};
  for (const auto &[name, value] : entry.members())
    if (!std::ranges::count(fields, name))
      value.reject("is not a field of a workload; those are ",
                   commaList(fields));
  LabelledWorkloads read{entry["label"].asString(), "{}"};
  if (std::optional<JsonField> problem = entry.find("problem");
      problem && !problem->members().empty())
    read.problem = problem->str();

  Workload workload;
  if (std::optional<JsonField> batch = entry.find("batch"))
    workload.batch = batch->asInteger(1, INT32_MAX);
  if (std::optional<JsonField> topK = entry.find("topk"))
    workload.topK = topK->asInteger(1, INT32_MAX);
  for (const JsonField &size : entry["sizes"].elements(maxEntries)) {
    workload.size = size.asInteger(1, INT32_MAX);
    read.workloads.push_back(workload);
  }
  if (read.workloads.empty())
    entry["sizes"].mustBe("a list of at least one size");
  return read;
}

} // namespace

bool LabelledWorkloads::appliesTo(const Manifest &manifest) const {
  JsonField built =
      JsonField::parse(manifest.problem, "the manifest's problem");
  return std::ranges::all_of(
      JsonField::parse(problem, label).members(), [&](const auto &wanted) {
        std::optional<JsonField> field = built.find(wanted.first);
        return field && field->str() == wanted.second.str();
      });
}

std::vector<LabelledWorkloads>
readWorkloads(const std::filesystem::path &path) {
  JsonField file =
      JsonField::parse(readFile(path, maxFileBytes), path.string());
  if (file["format"].asString() != workloadFormat)
    file["format"].mustBe('"', workloadFormat, '"');
  file["version"].asInteger(workloadVersion, workloadVersion);
  std::vector<LabelledWorkloads> entries;
  for (const JsonField &entry : file["workloads"].elements(maxEntries))
    entries.push_back(readEntry(entry));
  return entries;
}

} // namespace kernelgen
