//===- InterruptionTest.cpp - A bundle's writer, stopped at each step -----===//
//
// This program stands in for the C library's functions that change a folder,
// and counts their calls. So it can die, or fail, at exactly the nth.
//
//===----------------------------------------------------------------------===//

#include "SampleManifest.h"
#include "kernelgen/Support/Error.h"

#include <csignal>
#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace kernelgen;
namespace fs = std::filesystem;

namespace {

enum class Fault { None, Kill, FailOnce, FailFromThenOn };
Fault fault = Fault::None;
int stepsLeft = 0;

template <typename... Arguments>
int step(const char *name, Arguments... arguments) {
  if (fault != Fault::None && --stepsLeft < 0) {
    if (fault == Fault::Kill)
      std::raise(SIGKILL);
    if (stepsLeft == -1 || fault == Fault::FailFromThenOn) {
      errno = EIO;
      return -1;
    }
  }
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(
      arguments...);
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
int rename(const char *from, const char *to) noexcept {
  return step("rename", from, to);
}
int mkdir(const char *path, mode_t mode) noexcept {
  return step("mkdir", path, mode);
}
int fchmodat(int folder, const char *path, mode_t mode, int flags) noexcept {
  return step("fchmodat", folder, path, mode, flags);
}
int unlinkat(int folder, const char *path, int flags) noexcept {
  return step("unlinkat", folder, path, flags);
}
int remove(const char *path) noexcept { return step("remove", path); }
int rmdir(const char *path) noexcept { return step("rmdir", path); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace {

/// Every version has gfx942, whose files differ but keep their names, and a
/// target of its own.
void writeVersion(const fs::path &folder, const std::string &version) {
  Manifest manifest = sampleManifest();
  manifest.generator = version;
  Launch launch{"sum", {1, 1, 1}};
  manifest.targets = {
      makeTarget({{"m", 9}}, {{"only", 1, "", 0, {}, {launch}}})};
  TargetSpec own = manifest.targets[0];
  own.arch = own.targetId = version;
  for (KernelSpec &kernel : own.kernels)
    kernel.file = replaced(kernel.file, "gfx942", version);
  manifest.targets.push_back(own);
  BundleFiles files = fakeCodeObjects(manifest);
  files["gfx942/sum.s"] = "listing";
  for (auto &[file, bytes] : files)
    bytes += version;
  writeBundle(manifest, files, folder);
}

/// Opening checks the hash of every code object.
std::string versionIn(const fs::path &folder) {
  return fs::exists(folder / "manifest.json")
             ? Bundle::open(folder).manifest().generator
             : "none";
}

enum class Ending { Untouched, Succeeded, Refused, Killed };

Ending interrupt(const fs::path &folder, const std::string &version, Fault how,
                 int steps) {
  pid_t child = fork();
  if (child == 0) {
    fault = how;
    stepsLeft = steps;
    try {
      writeVersion(folder, version);
    } catch (const Error &) {
      _exit(static_cast<int>(Ending::Refused));
    }
    _exit(static_cast<int>(stepsLeft < 0 ? Ending::Succeeded
                                         : Ending::Untouched));
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFEXITED(status))
    return static_cast<Ending>(WEXITSTATUS(status));
  EXPECT_EQ(WTERMSIG(status), SIGKILL);
  return Ending::Killed;
}

using Case = std::tuple<Fault, bool>;
class Interruption : public testing::TestWithParam<Case> {};

TEST_P(Interruption, LeavesTheOldBundleOrTheNewAndHindersNoBuild) {
  auto [how, replaces] = GetParam();
  Scratch scratch;
  auto start = [&, replaces = replaces](const fs::path &folder) {
    if (!replaces)
      return;
    writeVersion(folder, "old");
    writeFile(folder / "gfx942/mine", "the user's");
  };
  start(scratch / "clean");
  writeVersion(scratch / "clean", "last");
  const auto clean = snapshot(scratch / "clean");

  std::set<std::string> seen;
  for (int steps = 0;; ++steps) {
    SCOPED_TRACE(steps);
    Scratch parent;
    fs::path out = parent / "out";
    start(out);
    auto before = snapshot(parent.path());
    std::string old = versionIn(out);
    Ending ending = interrupt(out, "new", how, steps);
    if (ending == Ending::Untouched)
      break;
    std::string found = versionIn(out);
    seen.insert(found);
    ASSERT_THAT(found, testing::AnyOf(old, "new"));
    if (ending == Ending::Succeeded)
      ASSERT_EQ(found, "new");
    if (ending == Ending::Refused && how == Fault::FailOnce)
      ASSERT_EQ(snapshot(parent.path()), before);

    // The writer that would clear up may be stopped too.
    interrupt(out, "next", how, steps);
    ASSERT_THAT(versionIn(out), testing::AnyOf(found, "next"));
    writeVersion(out, "last");
    // A folder that could not be removed stays, empty.
    if (how == Fault::FailOnce)
      for (const char *target : {"old", "new", "next"})
        fs::remove(out / target);
    ASSERT_EQ(snapshot(out), clean);
  }
  EXPECT_EQ(seen.size(), 2U);
}

INSTANTIATE_TEST_SUITE_P(
    AtEachStep, Interruption,
    testing::Combine(testing::Values(Fault::Kill, Fault::FailOnce,
                                     Fault::FailFromThenOn),
                     testing::Bool()));

} // namespace
