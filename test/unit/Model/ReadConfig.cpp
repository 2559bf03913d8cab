//===- ReadConfig.cpp - Configs as problems, with no build ----------------===//
//
// `read-config moe|attention LAYER FILE...` prints a line for each file: its
// problem as a manifest has it, or why it is refused. Notes go to stderr.
// test/e2e/test_configs.py holds hundreds of these against Transformers.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Model/Config.h"
#include "kernelgen/Support/Error.h"

#include <iostream>

using namespace kernelgen;

int main(int argc, char **argv) {
  auto print = [](const auto &model) {
    std::cout << problemToJson(model.problem) << '\n';
    for (const std::string &note : model.notes)
      std::cerr << note << '\n';
  };
  for (int file = 3; file < argc; ++file) {
    try {
      std::optional<int64_t> layer;
      if (std::string_view(argv[2]) != "all")
        layer = std::stoi(argv[2]);
      if (std::string_view(argv[1]) == "moe")
        print(readMoeConfig(argv[file], 1, {.layer = layer}));
      else
        print(readAttentionConfig(argv[file], 1, {.layer = layer}));
    } catch (const std::exception &error) {
      std::cout << error.what() << '\n';
    }
  }
}
