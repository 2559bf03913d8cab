//===- BundleTest.cpp - Tests of bundles on disk --------------------------===//

#include "SampleManifest.h"

#include <csignal>
#include <sys/resource.h>
#include <thread>

using namespace kernelgen;
using testing::ElementsAre;
using testing::Key;
namespace fs = std::filesystem;

namespace {

Manifest manifestFor(const std::string &arch) {
  Manifest manifest = sampleManifest();
  TargetSpec &target = manifest.targets[0];
  target.arch = target.targetId = arch;
  for (KernelSpec &kernel : target.kernels)
    kernel.file = replaced(kernel.file, "gfx942", arch);
  return manifest;
}

class BundleFolder : public testing::Test {
protected:
  static void write(const fs::path &folder,
                    const std::string &arch = "gfx942") {
    Manifest manifest = manifestFor(arch);
    BundleFiles files = fakeCodeObjects(manifest);
    files[arch + "/sum.s"] = "s_endpgm";
    writeBundle(manifest, files, folder);
  }

  Scratch scratch;
  fs::path out = scratch / "out";
};

TEST_F(BundleFolder, ACubinIsHashedAndReplacedLikeAnyCode) {
  Manifest manifest = manifestFor("sm_90a");
  manifest.targets[0].kernels[0].cubin = "sm_90a/split.cubin";
  BundleFiles files = fakeCodeObjects(manifest);
  files["sm_90a/split.cubin"] = "ELF";
  writeBundle(manifest, files, out);
  Bundle bundle = Bundle::open(out);
  EXPECT_EQ(asText(bundle.image(bundle.target("").kernels[0]).cubin), "ELF");
  EXPECT_TRUE(bundle.manifest().listings.empty());

  scratch.write("out/sm_90a/split.cubin", "other");
  EXPECT_REFUSED(Bundle::open(out), "split.cubin", "SHA-256");
  write(out);
  EXPECT_FALSE(fs::exists(out / "sm_90a"));
}

TEST_F(BundleFolder, GivesTheSameBytesInAMissingOrEmptyFolder) {
  write(out);
  EXPECT_THAT(snapshot(out),
              ElementsAre(Key("gfx942"), Key("gfx942/split.hsaco"),
                          Key("gfx942/sum.hsaco"), Key("gfx942/sum.s"),
                          Key("gfx942/whole.hsaco"), Key("manifest.json")));
  fs::create_directory(scratch / "empty");
  for (const char *name : {"empty", "a b/é/deep/"}) {
    write(scratch / name);
    EXPECT_EQ(snapshot(scratch / name), snapshot(out));
  }
  Bundle bundle = Bundle::open(out);
  EXPECT_EQ(asText(bundle.codeObject(bundle.target("").kernels[1])), "sum");
}

TEST_F(BundleFolder, ReplacesAnEarlierBundleEvenADamagedOne) {
  write(out);
  scratch.write("out/gfx942/sum.hsaco", "damaged");
  fs::remove(out / "gfx942/split.hsaco");
  write(out, "gfx1201");
  write(scratch / "fresh", "gfx1201");
  EXPECT_EQ(snapshot(out), snapshot(scratch / "fresh"));
}

TEST_F(BundleFolder, AReplacedFileKeepsItsMode) {
  write(out);
  std::array files{out / "manifest.json", out / "gfx942/sum.hsaco"};
  for (const fs::path &file : files)
    fs::permissions(file, fs::perms(0600));
  write(out);
  for (const fs::path &file : files)
    EXPECT_EQ(fs::status(file).permissions(), fs::perms(0600)) << file;
}

TEST_F(BundleFolder, KeepsTheUsersFiles) {
  write(out);
  std::array mine{"notes.txt", "gfx942/mine.hsaco", "gfx942/sum.s", "data/x"};
  for (const char *name : mine)
    scratch.write(out / name, "mine");
  write(out, "gfx1201");
  auto files = snapshot(out);
  for (const char *name : mine)
    EXPECT_EQ(files[name], "mine") << name;
  EXPECT_FALSE(files.contains("gfx942/sum.hsaco"));
}

TEST_F(BundleFolder, DeletesNothingBehindALink) {
  write(out);
  fs::rename(out / "gfx942", scratch / "elsewhere");
  fs::create_directory_symlink(scratch / "elsewhere", out / "gfx942");
  auto before = snapshot(scratch / "elsewhere");
  write(out, "gfx1201");
  EXPECT_EQ(snapshot(scratch / "elsewhere"), before);
}

TEST_F(BundleFolder, ChangesNothingIfAUsersFileIsInTheWay) {
  write(out);
  scratch.write("out/gfx1201/whole.hsaco", "mine");
  auto before = snapshot(out);
  EXPECT_REFUSED(write(out, "gfx1201"), "whole.hsaco", "in the way");
  EXPECT_EQ(snapshot(out), before);
}

TEST_F(BundleFolder, ChangesNothingIfTheDiskFills) {
  write(out);
  auto before = snapshot(scratch.path());
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  rlimit tight{1000, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  EXPECT_REFUSED(write(out, "gfx1201"), "too large");
  EXPECT_REFUSED(write(scratch / "new/deep"), "too large");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(snapshot(scratch.path()), before);
}

TEST_F(BundleFolder, RefusesAFolderThatIsNotABundle) {
  scratch.write("plain/thesis.tex", "mine");
  scratch.write("web/manifest.json", R"({"name": "my app"})");
  auto before = snapshot(scratch.path());
  for (const char *name :
       {"plain", "web", "plain/thesis.tex", "plain/thesis.tex/out"}) {
    EXPECT_REFUSED(checkBundleDestination(scratch / name), name);
    EXPECT_REFUSED(write(scratch / name), name);
  }
  EXPECT_REFUSED(checkBundleDestination(""), "empty");
  checkBundleDestination(out);
  EXPECT_EQ(snapshot(scratch.path()), before);
}

TEST_F(BundleFolder, WritersTakeTurns) {
  {
    std::vector<std::jthread> writers;
    for (int number = 0; number < 8; ++number)
      writers.emplace_back(
          [this, number] { write(out, "gfx" + std::to_string(number)); });
  }
  EXPECT_EQ(Bundle::open(out).manifest().targets.size(), 1U);
  EXPECT_EQ(snapshot(out).size(), 6U);
}

TEST_F(BundleFolder, OpeningChecksEveryCodeObject) {
  EXPECT_REFUSED(Bundle::open(out), "not a bundle");
  write(out);
  scratch.write("out/gfx942/whole.hsaco", "wholf");
  EXPECT_REFUSED(Bundle::open(out), "whole.hsaco", "SHA-256");
  fs::remove(out / "gfx942/sum.hsaco");
  EXPECT_REFUSED(Bundle::open(out), "sum.hsaco", "No such file");
}

TEST_F(BundleFolder, FindsATargetByNameOrId) {
  Manifest manifest = sampleManifest();
  manifest.targets[0].targetId = "gfx942:xnack-";
  manifest.targets.push_back(manifestFor("gfx950").targets[0]);
  writeBundle(manifest, fakeCodeObjects(manifest), out);
  Bundle bundle = Bundle::open(out);
  EXPECT_EQ(bundle.target("gfx942").arch, "gfx942");
  EXPECT_EQ(bundle.target("gfx942:sramecc+:xnack-").arch, "gfx942");
  EXPECT_EQ(bundle.target("gfx950:xnack+").arch, "gfx950");
  EXPECT_REFUSED(bundle.target("gfx942:xnack+"), "'gfx942:xnack+'",
                 "gfx942:xnack-");
  EXPECT_REFUSED(bundle.target("gfx94"), "'gfx94'");
  EXPECT_REFUSED(bundle.target(""), "--arch", "gfx950");
}

} // namespace
