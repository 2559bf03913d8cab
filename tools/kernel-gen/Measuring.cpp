//===- Measuring.cpp - What bench, profile and tune share -----------------===//

#include "Measuring.h"

#include "Options.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#ifdef KERNELGEN_HAS_COMPILER
#include "kernelgen/Emulator/Timing.h"
#include "kernelgen/Runtime/Manifest.h"
#endif

#include <CLI/CLI.hpp>
#include <charconv>

namespace kernelgen {

#ifdef KERNELGEN_HAS_COMPILER
std::optional<ModelledLaunch> modelLaunch(const LaunchToEstimate &launch) {
  if (!launch.arch.starts_with("gfx"))
    return std::nullopt;
  const auto &[kernel, grid, work, tiled] = launch.stage;
  CodeObject object = CodeObject::read(launch.code, kernel->file);
  std::optional<TimingModel> model =
      TimingModel::of(object, object.kernel(kernel->name));
  if (!model)
    return std::nullopt;
  TimedLaunch timed{.units = launch.peaks.units,
                    .hertz = launch.peaks.hertz,
                    .bytesPerSecond = launch.peaks.bytesPerSecond,
                    .groups = grid[0] * grid[1] * grid[2],
                    .tiles = tiled.tiles,
                    .flops = tiled.flops,
                    .fetchedBytes = tiled.operandBytes,
                    .distinctBytes = work.bytes};
  auto [seconds, limit, inFlight] = estimateTime(model, timed);
  return ModelledLaunch{
      {seconds, std::string(limit)}, inFlight, bytesToCoverLatency(timed)};
}
#endif

Estimate estimateLaunch(const LaunchToEstimate &launch) {
#ifdef KERNELGEN_HAS_COMPILER
  if (std::optional<ModelledLaunch> modelled = modelLaunch(launch))
    return modelled->estimate;
#endif
  return estimateByRoofline(launch);
}

void addMethodOptions(CLI::App &command, TimingMethod &method) {
  auto addCount = [&](const char *flag, int64_t &count, const char *help) {
    addIntegerOption(command, flag, count,
                     strCat(help, " (default: ",
                            method.sustained ? "at least " : "", count, ')'))
        ->each([&method](const std::string &) { method.sustained = false; });
  };
  addCount("--warmup", method.warmup, "Untimed calls");
  addCount("--iters", method.iterations, "Timed calls");
  command.add_flag_callback(
      "--no-flush-l2", [&method] { method.flush = false; },
      "Leave the caches warm between calls");
  command.add_flag("--graph", method.graph, "Time the replay of a graph");
}

void addPositiveOption(CLI::App &command, const std::string &name,
                       double &value, const std::string &help) {
  auto store = [name, &value](const std::string &text) {
    const char *end = text.data() + text.size();
    auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc() || stop != end || !(value > 0 && value <= 1e9))
      badInput(name, " is ", quote(text),
               "; it must be a number above 0, and at most 1e9");
  };
  command.add_option_function<std::string>(name, store, help)->type_name("X");
}

void addFormatOptions(CLI::App &command, ReportFormat &format) {
  CLI::Option *json = command.add_flag_callback(
      "--json", [&format] { format = ReportFormat::Json; },
      "Print the report as JSON");
  command
      .add_flag_callback(
          "--csv", [&format] { format = ReportFormat::Csv; },
          "Print the report as CSV")
      ->excludes(json);
}

} // namespace kernelgen
