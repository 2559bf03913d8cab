//===- BundleWriter.cpp - Writing a bundle, all or nothing ----------------===//
//
// The destination itself is never replaced: it may be a mount point or a
// shell's working folder, and it may hold files of the user's. So many files
// must change, and yet the folder must hold a whole bundle after every step:
//
//   1. Everything is written to a staging folder inside the destination.
//   2. One rename brings in an interim manifest. It describes the new bundle,
//      but names copies of its files in the staging folder.
//   3. No manifest now names the usual places, so the old files leave them and
//      the new ones arrive.
//   4. One more rename brings in the final manifest.
//
// A writer that is killed in step 3 leaves files that no manifest names. Its
// staging folder has a journal of them, from which the next writer knows that
// they are not the user's.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Runtime/Bundle.h"

#include "ManifestNames.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Hash.h"

#include <dirent.h>
#include <fstream>
#include <sys/file.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

/// A manifest cannot name a folder that starts with a dot.
constexpr std::string_view stagingPrefix = "_kernel-gen-staging-";
constexpr std::string_view journalName = "journal";

/// Renames and new folders that can be undone.
class Transaction {
public:
  /// Goes back through the states that it came by, and stops at any that it
  /// cannot leave. Returns whether it reached the first.
  bool undo() {
    for (std::error_code error; !steps.empty(); steps.pop_back()) {
      const auto &[from, to] = steps.back();
      if (from.empty())
        fs::remove(to, error);
      else if (fs::rename(to, from, error); error)
        return false;
    }
    return true;
  }

  void createFolders(const fs::path &folder) {
    if (folder.empty() || fs::exists(folder))
      return;
    createFolders(folder.parent_path());
    if (fs::create_directory(folder))
      steps.push_back({{}, folder});
  }

  void move(const fs::path &from, const fs::path &to) {
    createFolders(to.parent_path());
    fs::rename(from, to);
    steps.push_back({from, to});
  }

  /// `backup` is a copy of what is at `to`, which is never missing.
  void replace(const fs::path &from, const fs::path &to,
               const fs::path &backup) {
    fs::rename(from, to);
    steps.push_back({to, backup});
  }

private:
  /// `from` is empty where `to` is a folder that we made.
  struct Step {
    fs::path from, to;
  };
  std::vector<Step> steps;
};

/// Makes other writers of `folder` wait while the result lives. A file system
/// without locks goes without.
auto lockFolder(const fs::path &folder) {
  std::unique_ptr<DIR, int (*)(DIR *)> handle(opendir(folder.c_str()),
                                              closedir);
  if (handle)
    flock(dirfd(handle.get()), LOCK_EX);
  return handle;
}

/// A writer that was killed leaves its staging folder behind.
bool isStaging(const fs::directory_entry &entry) {
  return entry.path().filename().string().starts_with(stagingPrefix) &&
         entry.is_directory() && !entry.is_symlink();
}

/// The manifest of the bundle in `folder`; nothing if it is missing or empty.
std::optional<Manifest> findEarlierBundle(const fs::path &folder) {
  if (!fs::exists(folder) ||
      (fs::is_directory(folder) &&
       std::ranges::all_of(fs::directory_iterator(folder), isStaging)))
    return std::nullopt;
  try {
    return readManifest(folder);
  } catch (const Error &error) {
    badInput(error.what(), ". The output must be a new folder, an empty one or "
                           "an earlier bundle, so nothing was written");
  }
}

/// Paths in the bundle, each with a hash that it may have.
using Claims = std::set<std::pair<std::string, std::string>>;

Claims readJournals(const std::vector<fs::path> &stagings) {
  Claims claims;
  for (const fs::path &staging : stagings) {
    std::ifstream journal(staging / journalName);
    for (std::string file, hash; journal >> file >> hash;)
      if (fs::path path(file); std::distance(path.begin(), path.end()) == 2 &&
                               path.is_relative() && !file.starts_with('.'))
        claims.emplace(file, hash);
  }
  return claims;
}

/// The files that earlier builds still own, with their hashes. A listing that
/// has been edited, or anything behind a link, is the user's.
std::map<std::string, std::string>
findOwnFiles(const std::optional<Manifest> &earlier, Claims claims,
             const fs::path &folder) {
  std::map<std::string, std::string> own;
  // Code is ours even if it is damaged, so it needs no hash.
  auto offer = [&](const std::string &file, std::string_view expected) {
    fs::path path = folder / file;
    if (fs::is_symlink(path.parent_path()) ||
        !fs::is_regular_file(fs::symlink_status(path)))
      return;
    if (std::string hash = sha256(asText(MappedFile(path).bytes()));
        expected.empty() || hash == expected)
      own[file] = hash;
  };
  if (earlier) {
    claims.insert(earlier->listings.begin(), earlier->listings.end());
    for (const TargetSpec &target : earlier->targets)
      for (const KernelSpec &kernel : target.kernels)
        for (const std::string &file : {kernel.file, kernel.cubin})
          offer(file, "");
  }
  for (const auto &[file, hash] : claims)
    offer(file, hash);
  return own;
}

std::string sealManifest(Manifest manifest, const BundleFiles &files) {
  manifest.listings.clear();
  for (const auto &[file, bytes] : files)
    manifest.listings[file] = sha256(bytes);
  auto claim = [&](const std::string &file) {
    if (!files.contains(file))
      internalError("the new bundle lacks ", file);
    manifest.listings.erase(file);
    return sha256(files.at(file));
  };
  for (TargetSpec &target : manifest.targets) {
    for (KernelSpec &kernel : target.kernels) {
      kernel.sha256 = claim(kernel.file);
      if (!kernel.cubin.empty())
        kernel.cubinSha256 = claim(kernel.cubin);
    }
  }
  std::string text = manifestToJson(manifest);
  // Never write what could not be read back.
  manifestFromJson(text, "the new manifest");
  return text;
}

/// A file system without modes has none to lose.
void copyMode(const fs::path &from, const fs::path &to) {
  std::error_code error;
  if (fs::file_status status = fs::status(from, error); !error)
    fs::permissions(to, status.permissions(), error);
}

/// Writes a file that is to take the place of `model`, and so has its mode.
void writeLike(const fs::path &file, std::string_view bytes,
               const fs::path &model) {
  fs::create_directories(file.parent_path());
  writeFile(file, bytes);
  copyMode(model, file);
}

/// Step 1, but for the journal.
void stage(Manifest manifest, const BundleFiles &files, const fs::path &folder,
           const fs::path &staging) {
  fs::path current = folder / manifestFileName;
  writeLike(staging / "final.json", sealManifest(manifest, files), current);
  if (fs::exists(current))
    writeLike(staging / "earlier.json", asText(MappedFile(current).bytes()),
              current);

  BundleFiles copies;
  std::map<std::string, std::string> copyOf{{"", ""}};
  for (const auto &[file, bytes] : files) {
    fs::path copy = staging.filename() /
                    strCat(copies.size(), fs::path(file).extension().string());
    copyOf[file] = copy;
    copies[copy] = bytes;
    writeLike(folder / copy, bytes, folder / file);
    writeLike(staging / "new" / file, bytes, folder / file);
  }
  for (TargetSpec &target : manifest.targets)
    for (KernelSpec &kernel : target.kernels)
      for (std::string *file : {&kernel.file, &kernel.cubin})
        *file = copyOf.at(*file);
  writeLike(staging / "interim.json", sealManifest(std::move(manifest), copies),
            current);
  // Whoever could read the bundle can read it after a kill.
  copyMode(folder, staging);
}

/// Steps 2 to 4.
void swapIn(const BundleFiles &files,
            const std::map<std::string, std::string> &oldFiles,
            const fs::path &folder, const fs::path &staging,
            Transaction &swap) {
  fs::path current = folder / manifestFileName;
  if (fs::exists(current))
    swap.replace(staging / "interim.json", current, staging / "earlier.json");
  else
    swap.move(staging / "interim.json", current);
  for (const auto &[file, hash] : oldFiles)
    swap.move(folder / file, staging / "old" / file);
  for (const auto &[file, bytes] : files)
    swap.move(staging / "new" / file, folder / file);
  fs::rename(staging / "final.json", current);
}

void replaceFiles(Manifest manifest, const BundleFiles &files,
                  const fs::path &folder) {
  auto lock = lockFolder(folder);
  std::vector<fs::path> stagings;
  for (const fs::directory_entry &entry : fs::directory_iterator(folder))
    if (isStaging(entry))
      stagings.push_back(entry);
  Claims claims = readJournals(stagings);
  auto oldFiles = findOwnFiles(findEarlierBundle(folder), claims, folder);
  claims.insert(oldFiles.begin(), oldFiles.end());
  for (const auto &[file, bytes] : files) {
    if (!oldFiles.contains(file) &&
        fs::exists(fs::symlink_status(folder / file)))
      badInput("'", (folder / file).string(),
               "' is in the way, and is not as an "
               "earlier build left it; move it, or choose another folder");
    claims.emplace(file, sha256(bytes));
  }
  std::string journal;
  for (const auto &[file, hash] : claims)
    journal += strCat(file, ' ', hash, '\n');

  // A TemporaryFolder would go even while the manifest names it.
  std::string staging = (folder / stagingPrefix).string() + "XXXXXX";
  if (!mkdtemp(staging.data()))
    throw fs::filesystem_error("", {errno, std::generic_category()});
  std::error_code ignored;
  Transaction swap;
  try {
    writeFile(fs::path(staging) / journalName, journal);
    stage(std::move(manifest), files, folder, staging);
    swapIn(files, oldFiles, folder, staging, swap);
  } catch (...) {
    if (swap.undo())
      fs::remove_all(staging, ignored);
    throw;
  }

  // This removes a target's folder only if nothing is left in it.
  for (const auto &[file, hash] : claims)
    rmdir((folder / file).parent_path().c_str());
  stagings.emplace_back(staging);
  for (const fs::path &each : stagings)
    fs::remove_all(each, ignored);
}

[[noreturn]] void failToWrite(const fs::path &folder,
                              const std::error_code &cause) {
  badInput("cannot write a bundle to '", folder.string(),
           "': ", cause.message());
}

} // namespace

void checkBundleDestination(const fs::path &folder) try {
  if (folder.empty())
    badInput("the name of the output folder is empty");
  auto lock = lockFolder(folder);
  findEarlierBundle(folder);
  fs::path nearest = fs::absolute(folder);
  while (!fs::exists(nearest))
    nearest = nearest.parent_path();
  if (access((nearest / ".").c_str(), W_OK) != 0)
    failToWrite(folder, {errno, std::generic_category()});
} catch (const fs::filesystem_error &error) {
  failToWrite(folder, error.code());
}

void writeBundle(Manifest manifest, const BundleFiles &files,
                 const fs::path &folder) try {
  checkBundleDestination(folder);
  Transaction creation;
  try {
    creation.createFolders(folder);
    replaceFiles(std::move(manifest), files, folder);
  } catch (...) {
    creation.undo();
    throw;
  }
} catch (const fs::filesystem_error &error) {
  failToWrite(folder, error.code());
}

} // namespace kernelgen
