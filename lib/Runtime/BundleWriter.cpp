//===- BundleWriter.cpp - Writing a bundle, all or nothing ----------------===//
//
// The new files are written to a staging folder, then renamed into place. The
// destination itself is never replaced: it may be a mount point or a shell's
// working folder, and it may hold files of the user's.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Runtime/Bundle.h"

#include "ManifestNames.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Hash.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

constexpr std::string_view stagingPrefix = ".kernel-gen-staging-";

/// Renames and new folders that are undone, last first, unless committed.
class Transaction {
public:
  Transaction() = default;
  Transaction(const Transaction &) = delete;
  Transaction &operator=(const Transaction &) = delete;

  ~Transaction() {
    std::error_code ignored;
    for (; !steps.empty(); steps.pop_back()) {
      const auto &[from, to] = steps.back();
      if (from.empty())
        fs::remove(to, ignored);
      else
        fs::rename(to, from, ignored);
    }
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

  void commit() { steps.clear(); }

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

/// The manifest of the bundle in `folder`; nothing if it is missing or empty.
std::optional<Manifest> findEarlierBundle(const fs::path &folder) {
  // A writer that was killed leaves its staging folder behind.
  auto isStaging = [](const fs::directory_entry &entry) {
    return entry.path().filename().string().starts_with(stagingPrefix);
  };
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

/// The files that an earlier bundle still owns, its manifest first. A listing
/// that has been edited, or anything behind a link, is the user's.
std::vector<fs::path> findOwnFiles(const Manifest &manifest,
                                   const fs::path &folder) {
  auto isPlainFile = [&](const fs::path &file) {
    return !fs::is_symlink(folder / file.parent_path()) &&
           fs::is_regular_file(fs::symlink_status(folder / file));
  };
  std::set<fs::path> files;
  for (const TargetSpec &target : manifest.targets)
    for (const KernelSpec &kernel : target.kernels)
      for (const std::string &file : {kernel.file, kernel.cubin})
        if (isPlainFile(file))
          files.insert(file);
  for (const auto &[file, hash] : manifest.listings)
    if (isPlainFile(file) &&
        sha256(asText(MappedFile(folder / file).bytes())) == hash)
      files.insert(file);
  std::vector<fs::path> ordered{manifestFileName};
  ordered.insert(ordered.end(), files.begin(), files.end());
  return ordered;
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

void replaceFiles(const std::string &manifest, const BundleFiles &files,
                  const fs::path &folder) {
  auto lock = lockFolder(folder);
  std::vector<fs::path> oldFiles;
  if (std::optional<Manifest> earlier = findEarlierBundle(folder))
    oldFiles = findOwnFiles(*earlier, folder);

  TemporaryFolder staging(folder / stagingPrefix);
  fs::path incoming = staging.path() / "new";
  for (const auto &[file, bytes] : files) {
    fs::create_directories((incoming / file).parent_path());
    writeFile(incoming / file, bytes);
  }
  writeFile(incoming / manifestFileName, manifest);

  // The old manifest leaves first and the new one comes last, so no manifest is
  // ever seen beside the wrong files.
  Transaction swap;
  for (const fs::path &file : oldFiles)
    swap.move(folder / file, staging.path() / "old" / file);
  for (const auto &[file, bytes] : files) {
    if (fs::exists(fs::symlink_status(folder / file)))
      badInput("'", (folder / file).string(),
               "' is in the way, and is not as an "
               "earlier build left it; move it, or choose another folder");
    swap.move(incoming / file, folder / file);
  }
  swap.move(incoming / manifestFileName, folder / manifestFileName);
  swap.commit();

  // This removes a target's folder only if nothing is left in it.
  for (const fs::path &file : oldFiles)
    if (file.has_parent_path())
      rmdir((folder / file.parent_path()).c_str());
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
  std::string text = sealManifest(std::move(manifest), files);
  checkBundleDestination(folder);
  Transaction creation;
  creation.createFolders(folder);
  replaceFiles(text, files, folder);
  creation.commit();
} catch (const fs::filesystem_error &error) {
  failToWrite(folder, error.code());
}

} // namespace kernelgen
