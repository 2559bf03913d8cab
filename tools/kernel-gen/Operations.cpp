//===- Operations.cpp - kernel-gen operations -----------------------------===//

#include "Commands.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {

void addOperationsCommand(CLI::App &app) {
  CLI::App &command =
      *app.add_subcommand("operations", "List what can be built");
  CLI::Option *json = command.add_flag("--json")->description(
      "Print each whole declaration as JSON");
  command.callback([json] {
    if (!json->empty()) {
      std::cout << operationsToJson() << '\n';
      return;
    }
    Table table({"operation", "computes"});
    for (const Declaration *each : allOperations())
      table.addRow({each->name, each->summary});
    std::cout << table;
  });
}

} // namespace kernelgen
