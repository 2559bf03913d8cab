//===- Isolation.cpp - Work that may crash or hang ------------------------===//

#include "kernelgen/Support/Isolation.h"

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <iostream>
#include <list>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

namespace kernelgen {
namespace {

using Clock = std::chrono::steady_clock;

/// A pipe passes so few bytes whole.
struct Message {
  /// Without one, this announces a step.
  std::optional<ErrorKind> error;
  double seconds = 0;
  std::array<char, 2048> text{};
};

void send(int pipe, Message message, std::string_view text) {
  text.copy(message.text.data(), message.text.size() - 1);
  if (write(pipe, &message, sizeof message) != sizeof message)
    _exit(1);
}

[[noreturn]] void runChild(int pipe, pid_t parent,
                           const std::function<void(const Announce &)> &work) {
  // It must not hold the GPU after its parent has been killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent)
    _exit(1);
  try {
    work([pipe](const std::string &step, double seconds) {
      send(pipe, {.seconds = seconds}, step);
    });
  } catch (const Error &error) {
    send(pipe, {error.kind()}, error.what());
  } catch (const std::exception &error) {
    send(pipe, {ErrorKind::Internal}, error.what());
  }
  // What is left to destroy is the parent's.
  _exit(0);
}

class Child {
public:
  Child(size_t index, const std::function<void(const Announce &)> &work)
      : index(index) {
    std::cout.flush();
    std::array<int, 2> ends{};
    pid_t parent = getpid();
    process = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
    if (process < 0)
      internalError("cannot start a process: ", std::strerror(errno));
    if (process == 0)
      runChild(ends[1], parent, work);
    close(ends[1]);
    pipe = ends[0];
  }
  Child(const Child &) = delete;
  Child &operator=(const Child &) = delete;

  ~Child() {
    if (process != 0) {
      kill(process, SIGKILL);
      // A driver holds a process while its GPU is stuck, perhaps for good.
      constexpr int patienceMilliseconds = 2000;
      for (int waited = 0; waited < patienceMilliseconds &&
                           waitpid(process, nullptr, WNOHANG) == 0;
           ++waited)
        poll(nullptr, 0, 1);
    }
    close(pipe);
  }

  /// Takes a message if one is there, and returns whether it has ended.
  bool advance(bool isReadable) {
    if (!isReadable) {
      if (std::chrono::duration<double>(Clock::now() - since).count() < allowed)
        return false;
      ending.error.emplace(ErrorKind::Internal,
                           strCat("it did not end within ", allowed, " s"));
      return true;
    }
    Message message;
    if (read(pipe, &message, sizeof message) != sizeof message) {
      if (int status = reap(); status != 0)
        ending.error.emplace(
            ErrorKind::Internal,
            strCat("it crashed: ",
                   WIFSIGNALED(status)
                       ? strsignal(WTERMSIG(status))
                       : strCat("status ", WEXITSTATUS(status))));
      return true;
    }
    if (message.error) {
      ending.error.emplace(*message.error, message.text.data());
      return true;
    }
    ending.step = message.text.data();
    since = Clock::now();
    allowed = message.seconds;
    return false;
  }

  size_t index;
  int pipe = -1;
  Ending ending;

private:
  int reap() {
    int status = 0;
    waitpid(process, &status, 0);
    process = 0;
    return status;
  }

  pid_t process = 0;
  Clock::time_point since = Clock::now();
  /// Until it announces a step.
  double allowed = 600;
};

} // namespace

void runIsolated(size_t count, size_t parallel,
                 const std::function<bool(size_t)> &mayStart,
                 const std::function<void(size_t, const Announce &)> &work,
                 const std::function<void(size_t, const Ending &)> &ended) {
  constexpr int tickMilliseconds = 100;
  std::list<Child> children;
  for (size_t next = 0;;) {
    for (; next < count && children.size() < parallel && mayStart(next); ++next)
      children.emplace_back(next, std::bind_front(work, next));
    if (children.empty())
      return;
    std::vector<pollfd> pipes;
    for (const Child &child : children)
      pipes.push_back({child.pipe, POLLIN});
    poll(pipes.data(), pipes.size(), tickMilliseconds);
    auto child = children.begin();
    for (const pollfd &pipe : pipes) {
      if (!child->advance(pipe.revents != 0)) {
        ++child;
        continue;
      }
      size_t index = child->index;
      Ending ending = child->ending;
      child = children.erase(child);
      ended(index, ending);
    }
  }
}

Ending runIsolated(const std::function<void(const Announce &)> &work) {
  Ending result;
  runIsolated(
      1, 1, [](size_t) { return true; },
      [&](size_t, const Announce &announce) { work(announce); },
      [&](size_t, const Ending &ending) { result = ending; });
  return result;
}

std::string askIsolated(const std::function<std::string()> &ask) {
  constexpr double secondsToEnd = 60;
  Ending ending = runIsolated(
      [&](const Announce &announce) { announce(ask(), secondsToEnd); });
  if (ending.error)
    throw Error(*ending.error);
  return ending.step;
}

size_t usableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                         : 1;
}

} // namespace kernelgen
