//===- ConfigFile.cpp - Opening a model's config.json ---------------------===//

#include "ConfigFile.h"

#include "kernelgen/Support/File.h"

namespace fs = std::filesystem;

namespace kernelgen {

ConfigFile openConfig(const fs::path &path, int64_t tensorParallel) {
  constexpr uint64_t maxBytes = 16 << 20;
  if (tensorParallel < 1)
    badInput("--tp is ", tensorParallel, "; it must be at least 1");
  std::error_code ignored;
  fs::path file = fs::is_directory(path, ignored) ? path / "config.json" : path;
  JsonField root = JsonField::parse(readFile(file, maxBytes), file.string());
  return {file.string(), root, root.find("text_config").value_or(root)};
}

} // namespace kernelgen
