//===- Profile.cpp - Joining the files of a profiler's run ----------------===//

#include "kernelgen/Measure/Profile.h"

#include "ProfileFile.h"
#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <set>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

/// Results lie no deeper than PASS/pmc_1/HOST/FILE.
constexpr int maxDepth = 3;

std::string shown(const fs::path &path) {
  return strCat('\'', path.string(), '\'');
}

/// The newest first.
std::vector<fs::path> listCsvFiles(const fs::path &folder) try {
  std::vector<fs::path> paths;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end;
       ++entry) {
    if (entry.depth() >= maxDepth)
      entry.disable_recursion_pending();
    if (entry->is_regular_file() && entry->path().extension() == ".csv")
      paths.push_back(entry->path());
  }
  std::ranges::sort(paths, std::greater(), [](const fs::path &path) {
    return std::pair(fs::last_write_time(path), path);
  });
  return paths;
} catch (const fs::filesystem_error &error) {
  badInput("cannot read ",
           shown(error.path1().empty() ? folder : error.path1()), ": ",
           error.code().message());
}

/// The `pmc_*` folder that a file lies under, or nothing. Each is one more run
/// of the same application.
std::string passOf(const fs::path &file, const fs::path &folder) {
  for (const fs::path &part : file.lexically_relative(folder).parent_path())
    if (part.string().starts_with("pmc_"))
      return part;
  return "";
}

/// A file replaces an older one of its kind, unless it has other counters.
bool replaces(const ProfileFile &newer, const ProfileFile &older) {
  auto namesOf = [](const ProfileFile &file) {
    std::set<std::string> names;
    for (const auto &[kernel, totals] : file.kernels)
      for (const auto &[name, mean] : totals.counters)
        names.insert(name);
    return names;
  };
  return newer.kind == older.kind && namesOf(newer) == namesOf(older);
}

/// From the best source of times to the worst.
std::vector<ProfileFile> readFolder(const fs::path &folder,
                                    std::vector<std::string> &warnings) {
  std::vector<ProfileFile> files;
  std::string refusals;
  for (const fs::path &path : listCsvFiles(folder)) {
    ProfileFile file = readProfileFile(path);
    auto newer = std::ranges::find_if(files, [&](const ProfileFile &kept) {
      return passOf(kept.path, folder) == passOf(path, folder) &&
             replaces(kept, file);
    });
    if (!file.refusal.empty())
      refusals += strCat("\n  ", shown(path), ' ', file.refusal);
    // A run that recorded nothing still makes an earlier one stale.
    if (!file.isAboutKernels)
      continue;
    if (newer != files.end())
      warnings.push_back(strCat("ignoring ", shown(path),
                                ", which is from another run than ",
                                shown(newer->path)));
    else
      files.push_back(std::move(file));
  }
  std::erase_if(files, [](const auto &file) { return file.kernels.empty(); });
  if (files.empty())
    badInput(shown(folder), " holds no CSV file of rocprof's about kernels",
             refusals.empty() ? "; rocprofv3 needs --output-format csv" : ":",
             refusals);
  std::ranges::sort(files, {}, [&](const ProfileFile &file) {
    return std::tuple(passOf(file.path, folder), file.kind, file.path);
  });
  return files;
}

} // namespace

Profile readProfile(const fs::path &path) {
  Profile profile;
  std::vector<ProfileFile> files;
  if (std::error_code error; fs::is_directory(path, error))
    files = readFolder(path, profile.warnings);
  else if (!files.emplace_back(readProfileFile(path)).refusal.empty())
    badInput(shown(path), ' ', files.front().refusal);

  // Each figure comes from the first file that has it: files repeat each other.
  std::map<std::string, KernelProfile> kernels;
  for (const ProfileFile &file : files) {
    profile.files.push_back(file.path);
    if (!file.warning.empty())
      profile.warnings.push_back(file.warning);
    for (const auto &[name, totals] : file.kernels) {
      KernelProfile &kernel =
          kernels.try_emplace(name, KernelProfile{name, totals.calls})
              .first->second;
      if (!kernel.meanNanoseconds)
        kernel.meanNanoseconds = totals.nanoseconds.value();
      for (const auto &[counter, mean] : totals.counters)
        kernel.counters.emplace(counter, *mean.value());
    }
  }
  for (auto &[name, kernel] : kernels)
    profile.kernels.push_back(std::move(kernel));
  std::ranges::sort(profile.kernels, {}, [](const KernelProfile &kernel) {
    return std::pair(-kernel.calls * kernel.meanNanoseconds.value_or(0),
                     kernel.name);
  });
  return profile;
}

} // namespace kernelgen
