//===- Counts.cpp - Reports what the emulator counted ---------------------===//

#include "Counts.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

using nlohmann::json;

namespace kernelgen {
namespace {

constexpr size_t maxNameLength = 200;

json describe(const EmulatorCounts &counts) {
  return {{"instructions", counts.instructions},
          {"matrix_flops", counts.matrixFlops},
          {"global_bytes_read", counts.globalBytesRead},
          {"global_bytes_written", counts.globalBytesWritten},
          {"lds_bytes_read", counts.ldsBytesRead},
          {"lds_bytes_written", counts.ldsBytesWritten},
          {"bank_conflicts", counts.bankConflicts},
          {"operations_awaited", counts.operationsAwaited}};
}

json describeCode(const KernelStatistics &kernel) {
  json code = json::array();
  for (const InstructionStatistics &instruction : kernel.code) {
    code.push_back(describe(instruction));
    code.back().update({{"address", instruction.address},
                        {"text", instruction.text},
                        {"in_hot_loop", instruction.isInHotLoop}});
  }
  return code;
}

} // namespace

void addCountsOption(CLI::App &command, bool &wanted) {
  command.add_flag("--counts", wanted,
                   "Report the bytes moved and the LDS bank conflicts that the "
                   "emulator counts");
}

void printCounts(std::ostream &stream, const EmulatorStatistics &statistics) {
  if (statistics.kernels.empty()) {
    stream << "There are no counts: no kernel ran on the emulator.\n";
    return;
  }
  Table totals({"target", "kernel", "instructions", "matrix FLOPs", "read",
                "written", "LDS read", "LDS written", "conflicts",
                "in hot loop"});
  Table conflicts(
      {"target", "kernel", "address", "instruction", "executed", "conflicts"});
  for (const auto &[arch, kernels] : statistics.kernels)
    for (const auto &[symbol, kernel] : kernels) {
      std::string name = printable(symbol, maxNameLength);
      std::vector cells{arch, name};
      for (uint64_t count :
           {kernel.instructions, kernel.matrixFlops, kernel.globalBytesRead,
            kernel.globalBytesWritten, kernel.ldsBytesRead,
            kernel.ldsBytesWritten, kernel.bankConflicts,
            kernel.hotLoop.bankConflicts})
        cells.push_back(std::to_string(count));
      totals.addRow(std::move(cells));
      for (const InstructionStatistics &line : kernel.code)
        if (line.bankConflicts)
          conflicts.addRow({arch, name, strCat("0x", std::hex, line.address),
                            line.text, std::to_string(line.instructions),
                            std::to_string(line.bankConflicts)});
    }
  stream << "Emulated counts. Sizes are bytes; conflicts are extra passes "
            "through the LDS banks.\n"
         << totals;
  if (statistics.bankConflicts)
    stream << '\n' << conflicts;
}

json countsAsJson(const EmulatorStatistics &statistics, bool detailed) {
  json root = describe(statistics);
  json &list = root["kernels"] = json::array();
  for (const auto &[arch, kernels] : statistics.kernels)
    for (const auto &[name, kernel] : kernels) {
      list.push_back(describe(kernel));
      list.back().update({{"arch", arch},
                          {"name", printable(name, maxNameLength)},
                          {"hot_loop", describe(kernel.hotLoop)}});
      if (detailed)
        list.back()["code"] = describeCode(kernel);
    }
  return root;
}

} // namespace kernelgen
