//===- VerifyReport.cpp - What verify prints ------------------------------===//

#include "VerifyReport.h"

#include "Counts.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <iomanip>
#include <nlohmann/json.hpp>

using nlohmann::json;

namespace kernelgen {
namespace {

std::string formatSizes(const Sizes &sizes) {
  return commaList(sizes, [](const auto &size) {
    return strCat(size.first, '=', size.second);
  });
}

std::string formatError(double error) {
  if (std::isinf(error))
    return "-";
  return error == 0 ? "0"
                    : strCat(std::scientific, std::setprecision(1), error);
}

std::vector<std::string> cellsOf(const std::string &target,
                                 const Trial &trial) {
  auto covered = [&](int64_t Coverage::*count) {
    return trial.coverage ? std::to_string(*trial.coverage.*count) : "-";
  };
  const Verdict &verdict = trial.verdict;
  return {target,
          trial.plan->name,
          formatSizes(trial.sizes) + (trial.strided ? ", strided" : "") +
              (trial.forced ? " (forced)" : ""),
          covered(&Coverage::fullTiles),
          covered(&Coverage::partialTiles),
          covered(&Coverage::emptyExperts),
          verdict.rows() > 0 ? formatError(verdict.error()) : "-",
          verdict.rows() > 0 ? formatError(verdict.tolerance()) : "-",
          verdict.passed() ? "ok" : "FAILED"};
}

json describe(const std::string &target, const Trial &trial) {
  const Verdict &verdict = trial.verdict;
  json run{{"target", target},           {"plan", trial.plan->name},
           {"sizes", trial.sizes},       {"forced", trial.forced},
           {"rows", verdict.rows()},     {"wrong_rows", verdict.wrongRows()},
           {"error", verdict.error()},   {"tolerance", verdict.tolerance()},
           {"passed", verdict.passed()}, {"strided", trial.strided}};
  if (trial.coverage)
    run.update({{"full_tiles", trial.coverage->fullTiles},
                {"partial_tiles", trial.coverage->partialTiles},
                {"empty_experts", trial.coverage->emptyExperts}});
  if (!verdict.passed())
    run["failure"] = verdict.failure();
  return run;
}

} // namespace

std::vector<std::string> VerifyReport::failures() const {
  std::vector<std::string> lines = notRun;
  for (const auto &[target, trials, hazards] : targets) {
    lines.insert(lines.end(), hazards.begin(), hazards.end());
    for (const Trial &trial : trials)
      if (!trial.verdict.passed())
        lines.push_back(strCat(target, ", plan ", trial.plan->name, ": ",
                               trial.verdict.failure()));
  }
  return lines;
}

void VerifyReport::printTable(std::ostream &stream) const {
  if (targets.empty())
    return;
  Table table({"target", "plan", "sizes", "full tiles", "partial",
               "empty experts", "error", "allowed", "result"});
  bool anyForced = false;
  for (const auto &[target, trials, hazards] : targets) {
    for (const Trial &trial : trials) {
      table.addRow(cellsOf(target, trial));
      anyForced |= trial.forced;
    }
  }
  stream << "Ran on device " << commaList(devices) << ", against "
         << (seed ? strCat("the reference with seed ", *seed)
                  : "the expected tensors")
         << ". The error is the worst row's, relative.\n"
         << table;
  if (anyForced)
    stream
        << "A forced plan serves only larger sizes, and ran at a small one.\n";
  if (counts)
    printCounts(stream << '\n', *counts);
}

void VerifyReport::printJson(std::ostream &stream) const {
  json root{{"version", 1},
            {"device", commaList(devices)},
            {"not_run", notRun},
            {"passed", failures().empty()},
            {"hazards", json::array()},
            {"runs", json::array()}};
  if (counts)
    root["counts"] = countsAsJson(*counts, /*detailed=*/true);
  if (seed)
    root["seed"] = *seed;
  for (const auto &[target, trials, hazards] : targets) {
    for (const std::string &hazard : hazards)
      root["hazards"].push_back(hazard);
    for (const Trial &trial : trials)
      root["runs"].push_back(describe(target, trial));
  }
  stream << root.dump(2) << '\n';
}

} // namespace kernelgen
