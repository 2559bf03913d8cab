//===- Rocm.cpp - Where ROCm is installed ---------------------------------===//

#include "kernelgen/Runtime/Rocm.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

/// NAME, and then each NAME-VERSION.
std::vector<fs::path> versionsIn(const fs::path &parent,
                                 const std::string &name) {
  std::vector<fs::path> found;
  std::error_code unreadable;
  for (const fs::path &path : fs::directory_iterator(parent, unreadable))
    if (path.filename().string().starts_with(name + "-"))
      found.push_back(path);
  std::ranges::sort(found, [](const fs::path &a, const fs::path &b) {
    return strverscmp(a.c_str(), b.c_str()) > 0;
  });
  found.insert(found.begin(), parent / name);
  return found;
}

} // namespace

std::vector<fs::path> rocmFolders(const fs::path &opt) {
  std::vector<fs::path> roots;
  for (const char *variable : {"HIP_PATH", "ROCM_PATH"})
    if (const char *value = secure_getenv(variable); value && *value)
      roots.emplace_back(value);
  std::ranges::copy(versionsIn(opt, "rocm"), std::back_inserter(roots));

  std::vector<fs::path> folders;
  for (const fs::path &root : roots) {
    folders.push_back(root);
    // The Core SDK, which ROCm is from 7.14 on, lies one level down.
    std::ranges::copy(versionsIn(root, "core"), std::back_inserter(folders));
  }
  return folders;
}

} // namespace kernelgen
