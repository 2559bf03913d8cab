//===- RocmTest.cpp - Where ROCm is installed -----------------------------===//

#include "kernelgen/Runtime/Rocm.h"

#include <gmock/gmock.h>

namespace fs = std::filesystem;
using namespace kernelgen;

namespace {

TEST(Rocm, NamedFoldersComeFirstAndThenTheNewest) {
  fs::path opt =
      fs::path(testing::TempDir()) / ("opt" + std::to_string(getpid()));
  std::vector<fs::path> expected;
  for (const char *name :
       {"hip", "mine", "mine/core", "rocm", "rocm/core", "rocm/core-10.0",
        "rocm/core-7.14", "rocm-6.10.0", "rocm-6.4.1"})
    fs::create_directories(expected.emplace_back(opt / name));
  fs::create_directories(opt / "rocmplayer");
  setenv("HIP_PATH", expected[0].c_str(), 1);
  setenv("ROCM_PATH", expected[1].c_str(), 1);

  std::vector<fs::path> found = rocmFolders(opt);
  std::erase_if(found, [](const fs::path &path) { return !fs::exists(path); });
  EXPECT_EQ(found, expected);
  fs::remove_all(opt);
}

} // namespace
