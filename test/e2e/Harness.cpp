//===- Harness.cpp - Driving the built kernel-gen -------------------------===//

#include "Harness.h"

#include "kernelgen/Emulator/Emulator.h"
#include "kernelgen/Support/Floats.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kernelgen {
namespace {

Bundle build(const std::string &arguments) {
  Scratch folder;
  Outcome outcome = shell(folder, "kernel-gen " + arguments + " -o out");
  if (outcome.status != 0)
    internalError("kernel-gen ", arguments, " exited with ", outcome.status,
                  ": ", outcome.err);
  return Bundle::open(folder / "out");
}

} // namespace

Outcome shell(const Scratch &folder, const std::string &command) {
  Scratch logs;
  // Paths travel as arguments, so they need no quoting.
  std::vector<std::string> words{
      "sh",
      "-c",
      R"(cd "$1" && PATH="${2%/*}:$PATH" && exec >"$3/out" 2>"$3/err" && )" +
          command,
      "sh",
      folder.path(),
      KERNELGEN_PROGRAM,
      logs.path()};
  std::vector<char *> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(),
                         [](std::string &word) { return word.data(); });
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, "sh", nullptr, nullptr, argv.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child)
    internalError("cannot run ", command);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          readFile(logs / "out", UINT32_MAX),
          readFile(logs / "err", UINT32_MAX)};
}

std::string argumentsFor(const Problem &problem) {
  std::string arguments = problem.declaration().name;
  Settings settings = problem.settings();
  for (const Parameter &parameter : problem.declaration().listParameters())
    if (settings.contains(parameter.name) && !parameter.isOfBuild)
      arguments += strCat(" --", parameter.dashedName(), '=',
                          textOf(settings[parameter.name]));
  return arguments;
}

Built::Built(const Problem &problem, const std::string &arch,
             const std::string &flags)
    : bundle(
          build(strCat(argumentsFor(problem), " --arch ", arch, ' ', flags))),
      device(createEmulator()), program(bundle, bundle.target(arch), *device) {}

Invocation Built::prepare(const Sizes &sizes,
                          const InvocationOptions &options) const {
  return {program, program.dispatcher().bindSizes(sizes), options};
}

void fillBf16(DeviceBuffer &buffer, float value, int64_t first, int64_t count) {
  std::vector<uint16_t> elements(count, floatToBf16(value));
  buffer.write(std::as_bytes(std::span(elements)), first * sizeof(uint16_t));
}

std::vector<float> readBf16(const DeviceBuffer &buffer, int64_t first,
                            int64_t count) {
  std::vector<std::byte> bytes(count * sizeof(uint16_t));
  buffer.read(bytes, first * sizeof(uint16_t));
  std::vector<float> values(count);
  decodeFloats(DataType::BF16, bytes, values);
  return values;
}

} // namespace kernelgen
