//===- ReadConfig.cpp - Configs as problems, with no build ----------------===//
//
// `read-config moe|attention LAYER FILE...` prints a line for each file: its
// problem as a manifest has it, or why it is refused. Notes go to stderr.
// test/e2e/test_configs.py holds hundreds of these against Transformers.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Model/Config.h"
#include "kernelgen/Operation/Registry.h"

#include <iostream>

using namespace kernelgen;

int main(int argc, char **argv) {
  for (int file = 3; file < argc; ++file) {
    try {
      std::optional<int64_t> layer;
      if (std::string_view(argv[2]) != "all")
        layer = std::stoi(argv[2]);
      ModelProblem model =
          readModel(operationNamed(argv[1]), {argv[file], 1, layer}, {});
      std::cout << model.problem.toJson() << '\n';
      for (const std::string &note : model.notes)
        std::cerr << note << '\n';
    } catch (const std::exception &error) {
      std::cout << error.what() << '\n';
    }
  }
}
