//===- ModelFolder.cpp - A model's bundles, all or nothing ----------------===//

#include "ModelFolder.h"

#include "Overwrite.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Hash.h"
#include "kernelgen/Support/Json.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

constexpr std::string_view indexName = "model.json";
constexpr size_t hashDigits = 12;
constexpr uint64_t maxIndexBytes = 64 << 20;

/// By its name, since a build that was killed leaves bundles in no index.
bool isOurBundle(const fs::directory_entry &entry) {
  std::string name = entry.path().filename();
  size_t dash = name.find_last_not_of("0123456789abcdef");
  return dash != name.npos && name[dash] == '-' &&
         name.size() == dash + 1 + hashDigits && entry.is_directory() &&
         !entry.is_symlink();
}

/// Leaves what the user added to it or edited, and all of it if it is damaged.
void removeBundle(const fs::path &folder) try {
  Manifest manifest = readManifest(folder);
  std::vector<fs::path> files = bundleFiles(manifest, folder);
  std::error_code ignored;
  for (const auto &[listing, hash] : manifest.listings)
    if (fs::is_regular_file(folder / listing, ignored) &&
        sha256(asText(MappedFile(folder / listing).bytes())) == hash)
      files.push_back(folder / listing);
  for (const fs::path &file : files) {
    if (fs::is_symlink(file.parent_path(), ignored))
      continue;
    fs::remove(file, ignored);
    rmdir(file.parent_path().c_str());
  }
  rmdir(folder.c_str());
} catch (const Error &) {
  rmdir(folder.c_str());
}

[[noreturn]] void failToWrite(const fs::path &folder,
                              const fs::filesystem_error &error) {
  badInput("cannot write a model to '", folder.string(),
           "': ", error.code().message());
}

} // namespace

std::string bundleNameOf(const Problem &problem,
                         const CompileOptions &options) {
  std::string identity = strCat(problem.toJson(), options.codeObjectVersion,
                                commaList(options.targets, &Target::id));
  return problem.declaration().name + '-' +
         sha256(identity).substr(0, hashDigits);
}

void checkModelDestination(const fs::path &folder) try {
  if (!fs::is_directory(folder))
    return checkBundleDestination(folder);
  fs::path index = folder / indexName;
  checkFileDestination(index);
  if (fs::exists(index)) {
    JsonField format =
        JsonField::parse(readFile(index, maxIndexBytes), index)["format"];
    if (format.asString() != modelIndexFormat)
      format.mustBe(quote(modelIndexFormat), ", so nothing was written");
  } else if (!std::ranges::all_of(fs::directory_iterator(folder),
                                  isOurBundle)) {
    badInput("'", folder.string(), "' has no ", indexName,
             ". The output must be a new folder, an empty one or an earlier "
             "model's, so nothing was written");
  }
} catch (const fs::filesystem_error &error) {
  failToWrite(folder, error);
}

void writeModel(const std::map<std::string, CompiledBundle> &bundles,
                std::string_view index, const fs::path &folder) try {
  bool isNew = fs::create_directories(folder);
  // Another writer would remove our bundles before our index names them.
  std::unique_ptr<DIR, int (*)(DIR *)> lock(opendir(folder.c_str()), closedir);
  if (lock)
    flock(dirfd(lock.get()), LOCK_EX);

  std::vector<fs::path> added;
  try {
    for (const auto &[name, bundle] : bundles)
      checkBundleDestination(folder / name);
    for (const auto &[name, bundle] : bundles) {
      if (!fs::exists(folder / name))
        added.push_back(folder / name);
      writeBundle(bundle.manifest, bundle.files, folder / name);
    }
    writeFile(folder / indexName, index);
  } catch (...) {
    std::ranges::for_each(added, removeBundle);
    if (isNew)
      rmdir(folder.c_str());
    throw;
  }
  for (const fs::directory_entry &entry : fs::directory_iterator(folder))
    if (isOurBundle(entry) && !bundles.contains(entry.path().filename()))
      removeBundle(entry);
} catch (const fs::filesystem_error &error) {
  failToWrite(folder, error);
}

} // namespace kernelgen
