//===- ProfileRun.cpp - Running a bundle under rocprof --------------------===//

#include "Rocprof.h"
#include "kernelgen/Measure/Profile.h"
#include "kernelgen/Support/Expr.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Text.h"

#include "kernelgen/Runtime/Rocm.h"
#include <cstring>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

std::optional<fs::path> findProgram(const std::string &name) {
  const char *path = std::getenv("PATH");
  std::string list = path ? path : "";
  for (const fs::path &folder : rocmFolders())
    list += ":" + (folder / "bin").string();
  std::istringstream folders(list);
  for (std::string folder; std::getline(folders, folder, ':');)
    if (fs::path file = fs::path(folder) / name;
        !folder.empty() && access(file.c_str(), X_OK) == 0)
      return fs::absolute(file);
  return std::nullopt;
}

const Rocprof &chooseRocprof(std::optional<int64_t> version) {
  std::vector<std::string> sought;
  for (const Rocprof *rocprof : allRocprofs()) {
    if (version && version != rocprof->version())
      continue;
    if (findProgram(rocprof->program()))
      return *rocprof;
    sought.push_back(rocprof->program());
  }
  if (sought.empty())
    badInput("--rocprof-version is ", *version, "; it must be 1, 2 or 3");
  internalError("cannot find ", commaList(sought),
                " on the PATH, in ROCM_PATH or in /opt/rocm");
}

/// Runs a program in `folder`, with no shell. If it fails, gives how, and the
/// end of what it printed.
std::optional<std::string> runProgram(std::vector<std::string> command,
                                      const fs::path &folder) {
  std::vector<char *> arguments;
  for (std::string &argument : command)
    arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  fs::path log = folder / "profiler.log";

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0666);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  pid_t child = 0;
  int status = posix_spawn(&child, arguments.front(), &actions, nullptr,
                           arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status != 0)
    return strCat("cannot start ", command.front(), ": ",
                  std::strerror(status));
  if (waitpid(child, &status, 0) == child && status == 0)
    return std::nullopt;

  constexpr size_t shownBytes = 2000;
  MappedFile printed(log);
  std::string_view text = asText(printed.bytes());
  return strCat(command.front(), " failed with ",
                WIFEXITED(status) ? strCat("status ", WEXITSTATUS(status))
                                  : strsignal(WTERMSIG(status)),
                ":\n",
                text.substr(text.size() - std::min(text.size(), shownBytes)));
}

/// Versions 1 and 2 are shell scripts that split and expand their arguments
/// again. So no path of the user's is among them: links stand in for those.
std::optional<std::string> runPass(const Rocprof &rocprof,
                                   const ProfileRequest &request,
                                   const fs::path &folder, bool withCounters) {
  fs::create_directories(folder);
  std::vector<std::string> command{*findProgram(rocprof.program())};
  if (withCounters) {
    std::string line = "pmc:";
    for (const std::string &counter : request.counters)
      line += ' ' + counter;
    writeFile(folder / "counters.txt", line + '\n');
    command.insert(command.end(), {"-i", "counters.txt"});
  }
  std::ranges::copy(rocprof.arguments(), std::back_inserter(command));
  command.insert(command.end(), {"../../kernel-gen", "bench", "../../bundle"});
  std::ranges::copy(request.benchArguments, std::back_inserter(command));
  return runProgram(std::move(command), folder);
}

} // namespace

Profile profileBundle(const fs::path &bundle, const ProfileRequest &request) {
  for (const std::string &counter : request.counters)
    if (!isIdentifier(counter))
      badInput(quote(counter), " is no counter; a name has only letters, "
                               "digits and underscores");
  if (request.keep) {
    if (fs::exists(*request.keep))
      badInput(quote(request.keep->string()),
               " exists already; results go to a new folder, so that none is "
               "stale");
    checkFileDestination(*request.keep);
  }
  const Rocprof &rocprof = chooseRocprof(request.version);
  TemporaryFolder scratch(fs::absolute(fs::temp_directory_path()) /
                          "kernel-gen-");
  fs::create_symlink(fs::read_symlink("/proc/self/exe"),
                     scratch.path() / "kernel-gen");
  fs::create_symlink(fs::absolute(bundle), scratch.path() / "bundle");

  fs::path results = scratch.path() / "results";
  if (std::optional failure =
          runPass(rocprof, request, results / "times", false))
    internalError(*failure);
  // A profiler may not know a counter, or have none for this GPU.
  std::optional<std::string> counterFailure;
  if (!request.counters.empty())
    counterFailure = runPass(rocprof, request, results / "pmc_counters", true);
  if (counterFailure)
    fs::remove_all(results / "pmc_counters");
  if (request.keep) {
    fs::copy(results, *request.keep, fs::copy_options::recursive);
    results = *request.keep;
  }

  Profile profile;
  try {
    profile = readProfile(results);
  } catch (const Error &error) {
    internalError(rocprof.program(), " gave no usable result: ", error.what());
  }
  if (!request.keep)
    profile.files.clear();
  if (counterFailure)
    profile.warnings.push_back("the counters are missing, as " +
                               *counterFailure);
  return profile;
}

} // namespace kernelgen
