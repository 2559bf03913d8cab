//===- Inspect.cpp - kernel-gen inspect -----------------------------------===//

#include "Inspect.h"

#include "InFlight.h"
#include "Options.h"
#include "kernelgen/CodeObject/Summary.h"
#include "kernelgen/Emulator/Timing.h"
#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

namespace kernelgen {
namespace {

using Json = nlohmann::ordered_json;
using Cells = std::vector<std::string>;

constexpr size_t maxNameLength = 200;

constexpr std::string_view legend =
    "Occupancy is waves a SIMD. Hot loop is matrix/VALU/SALU/LDS/memory/other "
    "instructions\nin one trip. Overhead is its VALU, SALU, LDS and memory "
    "instructions per MFLOP.\nAll are static counts, not speeds. The last "
    "column is estimated by a model: how busy\nthe matrix unit is in the hot "
    "loop, and what it mostly waits for.\n";

struct InspectedKernel : KernelSummary {
  std::optional<LoopTiming> timing;
};

std::vector<InspectedKernel> inspectKernels(std::span<const std::byte> file,
                                            std::string_view source,
                                            unsigned addedLdsBytes = 0) {
  CodeObject object = CodeObject::read(file, source);
  std::vector<InspectedKernel> kernels;
  for (KernelCode &code : object.kernels) {
    code.descriptor.ldsBytes += addedLdsBytes;
    InspectedKernel kernel{summarize(object, code)};
    if (std::optional<TimingModel> model = TimingModel::of(object, code);
        model && kernel.hotLoop)
      kernel.timing = model->timeLoop(model->occupancy().groups);
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

double percent(double share) { return std::round(share * 1000) / 10; }

std::string describe(const LoopTiming &timing) {
  std::string busy = strCat(std::lround(timing.busy * 100), "% busy");
  return busy.starts_with("100")
             ? busy
             : strCat(busy, ", ", nameOf(timing.mainWait()));
}

/// What kernels take, and then the hot loops of those that have one.
class KernelTables {
public:
  void add(const InspectedKernel &kernel, const std::string &tile = "-") {
    std::string name = printable(kernel.name, maxNameLength);
    Cells cells{name};
    for (unsigned count :
         {kernel.vgprs, kernel.sgprs, kernel.vgprSpills + kernel.sgprSpills,
          kernel.scratchBytes, kernel.ldsBytes, kernel.threads,
          kernel.occupancy, kernel.instructions})
      cells.push_back(std::to_string(count));
    resources.addRow(std::move(cells));
    if (const std::optional<HotLoop> &loop = kernel.hotLoop) {
      hasLoops = true;
      loops.addRow({name, tile, loop->mix.str(),
                    strCat(std::fixed, std::setprecision(1), loop->overhead),
                    kernel.timing ? describe(*kernel.timing) : "-"});
    }
  }

  void print() const {
    std::cout << resources << '\n';
    if (hasLoops)
      std::cout << loops << '\n';
  }

private:
  Table resources{{"kernel", "VGPRs", "SGPRs", "spills", "scratch", "LDS",
                   "threads", "occupancy", "instrs"}};
  Table loops{
      {"kernel", "tile", "hot loop", "overhead", "estimated matrix use"}};
  bool hasLoops = false;
};

Json toJson(const HotLoop &loop) {
  const InstructionMix &mix = loop.mix;
  return {{"start", loop.start},
          {"end", loop.end},
          {"instructions", loop.instructions},
          {"matrix", mix.matrix},
          {"valu", mix.valu},
          {"salu", mix.salu},
          {"lds", mix.lds},
          {"global", mix.global},
          {"tdm", mix.tdm},
          {"wait", mix.wait},
          {"barrier", mix.barrier},
          {"nop", mix.nop},
          {"undecoded", mix.undecoded},
          {"flops", loop.flops},
          {"overhead_per_mflop", std::round(loop.overhead * 10) / 10}};
}

Json toJson(const LoopTiming &timing) {
  Json waits = Json::object();
  for (size_t cause = 0; cause < waitCauses; ++cause)
    waits[nameOf(static_cast<WaitCause>(cause))] = percent(timing.waits[cause]);
  return {{"cycles_per_trip", std::lround(timing.cycles)},
          {"matrix_busy_percent", percent(timing.busy)},
          {"waiting_percent", waits}};
}

Json toJson(const InspectedKernel &kernel) {
  return {{"name", kernel.name},
          {"arch", kernel.arch},
          {"vgprs", kernel.vgprs},
          {"agprs", kernel.agprs},
          {"sgprs", kernel.sgprs},
          {"vgpr_spills", kernel.vgprSpills},
          {"sgpr_spills", kernel.sgprSpills},
          {"scratch_bytes", kernel.scratchBytes},
          {"lds_bytes", kernel.ldsBytes},
          {"wave_size", kernel.waveSize},
          {"threads", kernel.threads},
          {"occupancy", kernel.occupancy},
          {"instructions", kernel.instructions},
          {"hot_loop", kernel.hotLoop ? toJson(*kernel.hotLoop) : Json()},
          {"estimated", kernel.timing ? toJson(*kernel.timing) : Json()},
          {"hazards", kernel.hazards},
          {"old_entry", kernel.oldEntry ? Json(*kernel.oldEntry) : Json()}};
}

void print(const Json &json) {
  // A symbol in someone's binary need not be UTF-8.
  std::cout << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

/// PTX has no summary, since the driver chooses its registers and instructions.
using KernelsByName = std::map<std::string, std::optional<InspectedKernel>>;

KernelsByName summarizeTarget(const Bundle &bundle, const TargetSpec &target) {
  KernelsByName kernels;
  for (const KernelSpec &spec : target.kernels) {
    if (spec.file.ends_with(".ptx")) {
      kernels.emplace(spec.name, std::nullopt);
      continue;
    }
    std::vector<InspectedKernel> found =
        inspectKernels(bundle.codeObject(spec), spec.file);
    auto summary = std::ranges::find(found, spec.name, &KernelSummary::name);
    if (summary == found.end())
      badInput(quote(spec.file), " has no kernel ", quote(spec.name),
               ", which the manifest says it has");
    warnOfHazards(*summary);
    kernels.emplace(spec.name, *summary);
  }
  return kernels;
}

std::string sizesServed(const Plan &plan, const TargetSpec &target) {
  if (plan.when.asConstant() == 0)
    return "no size";
  std::string served = plan.when.str();
  if (plan.when.asConstant())
    served =
        &plan == &*std::ranges::find(target.plans, plan.packed, &Plan::packed)
            ? "every size"
            : "all other sizes";
  if (plan.packed && !plan.when.names().contains(std::string(packedName)))
    served += ", packed";
  return served;
}

void printInFlight(std::span<const InFlight> launches) {
  auto kib = [](double bytes) {
    return strCat(std::fixed, std::setprecision(1), bytes / 1024);
  };
  Table table(
      {"kernel", "at", "workgroups", "KiB in flight", "needed", "enough"});
  for (const InFlight &launch : launches)
    table.addRow({printable(launch.kernel, maxNameLength), launch.size,
                  std::to_string(launch.workgroups), kib(launch.bytesInFlight),
                  kib(launch.bytesNeeded),
                  launch.bytesInFlight >= launch.bytesNeeded ? "yes" : "no"});
  if (!launches.empty())
    std::cout
        << table
        << "Those are estimates for each compute unit, and what covers the "
           "memory's latency.\n\n";
}

void printTarget(const TargetSpec &target, const KernelsByName &kernels,
                 std::span<const InFlight> inFlight) {
  Table plans({"plan", "serves", "why"});
  Table launches({"plan", "launches"});
  for (const Plan &plan : target.plans) {
    std::string name = printable(plan.name, maxNameLength);
    plans.addRow({name, sizesServed(plan, target),
                  printable(plan.reason, maxNameLength)});
    launches.addRow({name, commaList(plan.launches, [](const Launch &launch) {
                       return printable(launch.kernel, maxNameLength);
                     })});
  }
  for (const Packing &packing : target.packings) {
    std::string name = "pack " + printable(packing.tensor, maxNameLength);
    plans.addRow({name, "once",
                  strCat(packing.bytes, " bytes in the arrangement ",
                         printable(packing.arrangement, maxNameLength))});
    launches.addRow({name, printable(packing.launch.kernel, maxNameLength)});
  }
  std::cout << printable(target.targetId, maxNameLength) << '\n'
            << plans << '\n'
            << launches << '\n';

  KernelTables binaries;
  Table ptx({"kernel", "tile", "shared", "threads", "files"});
  for (const KernelSpec &spec : target.kernels) {
    std::string tile =
        spec.tile.empty() ? "-" : printable(spec.tile, maxNameLength);
    if (const std::optional<InspectedKernel> &summary = kernels.at(spec.name))
      binaries.add(*summary, tile);
    else
      ptx.addRow({printable(spec.name, maxNameLength), tile,
                  std::to_string(spec.dynamicSharedBytes),
                  std::to_string(spec.threads),
                  spec.cubin.empty() ? "PTX" : "PTX, cubin"});
  }
  if (kernels.begin()->second)
    binaries.print();
  else
    std::cout << ptx << '\n';
  printInFlight(inFlight);
}

Json toJson(const TargetSpec &target, const KernelsByName &kernels,
            std::span<const InFlight> inFlight) {
  Json result = {{"arch", target.arch},      {"target_id", target.targetId},
                 {"plans", Json::array()},   {"packings", Json::array()},
                 {"kernels", Json::array()}, {"in_flight", Json::array()}};
  for (const InFlight &launch : inFlight)
    result["in_flight"].push_back(
        {{"kernel", launch.kernel},
         {"at", launch.size},
         {"workgroups", launch.workgroups},
         {"bytes", std::lround(launch.bytesInFlight)},
         {"needed", std::lround(launch.bytesNeeded)}});
  for (const Plan &plan : target.plans) {
    Json names = Json::array();
    for (const Launch &launch : plan.launches)
      names.push_back(launch.kernel);
    result["plans"].push_back({{"name", plan.name},
                               {"when", plan.when.str()},
                               {"reason", plan.reason},
                               {"packed", plan.packed},
                               {"kernels", names}});
  }
  for (const Packing &packing : target.packings)
    result["packings"].push_back({{"tensor", packing.tensor},
                                  {"arrangement", packing.arrangement},
                                  {"bytes", packing.bytes},
                                  {"kernel", packing.launch.kernel}});
  for (const KernelSpec &spec : target.kernels) {
    const std::optional<InspectedKernel> &summary = kernels.at(spec.name);
    Json kernel = summary ? toJson(*summary)
                          : Json{{"name", spec.name},
                                 {"arch", target.arch},
                                 {"lds_bytes", spec.dynamicSharedBytes},
                                 {"threads", spec.threads},
                                 {"cubin", spec.cubin}};
    kernel["file"] = spec.file;
    kernel["tile"] = spec.tile;
    kernel["schedule"] = spec.schedule;
    result["kernels"].push_back(kernel);
  }
  return result;
}

void inspectCodeObject(const std::filesystem::path &path, int64_t addedLdsBytes,
                       bool json) {
  constexpr int64_t mostLdsBytes = 1 << 20;
  if (addedLdsBytes < 0 || addedLdsBytes > mostLdsBytes)
    badInput("--lds is ", addedLdsBytes, "; it must be from 0 to ",
             mostLdsBytes);
  std::vector<InspectedKernel> kernels =
      inspectKernels(MappedFile(path).bytes(), path.native(), addedLdsBytes);
  std::ranges::for_each(kernels, warnOfHazards);
  if (json) {
    Json list = Json::array();
    for (const InspectedKernel &kernel : kernels)
      list.push_back(toJson(kernel));
    return print({{"kernels", list}});
  }
  KernelTables tables;
  for (const InspectedKernel &kernel : kernels)
    tables.add(kernel);
  if (!kernels.empty())
    std::cout << kernels.front().arch << '\n';
  tables.print();
  std::cout << legend;
  if (!addedLdsBytes)
    std::cout << "LDS and occupancy leave out LDS that a launch adds; give "
                 "that with --lds.\n";
}

} // namespace

void warnOfHazards(const KernelSummary &kernel) {
  for (const std::string &line : describeHazards(kernel))
    std::cerr << "kernel-gen: warning: " << line << '\n';
  if (kernel.oldEntry)
    std::cerr << "kernel-gen: note: in kernel "
              << printable(kernel.name, maxNameLength) << " on " << kernel.arch
              << ": " << *kernel.oldEntry << '\n';
}

void inspectBundle(const std::filesystem::path &folder, bool json) {
  Bundle bundle = Bundle::open(folder);
  const std::vector<TargetSpec> &targets = bundle.manifest().targets;
  // Everything is read first, so that a broken file leaves no half report.
  std::vector<KernelsByName> kernels;
  std::vector<std::vector<InFlight>> inFlight;
  for (const TargetSpec &target : targets) {
    kernels.push_back(summarizeTarget(bundle, target));
    inFlight.push_back(bytesInFlight(bundle, target));
  }

  if (json) {
    Json list = Json::array();
    for (size_t i = 0; i < targets.size(); ++i)
      list.push_back(toJson(targets[i], kernels[i], inFlight[i]));
    return print(
        {{"generator", bundle.manifest().generator}, {"targets", list}});
  }
  for (size_t i = 0; i < targets.size(); ++i)
    printTarget(targets[i], kernels[i], inFlight[i]);
  if (std::ranges::any_of(kernels, [](const KernelsByName &byName) {
        return byName.begin()->second.has_value();
      }))
    std::cout << legend;
}

void addInspectCommand(CLI::App &app) {
  auto path = std::make_shared<std::string>();
  CLI::App &command = *app.add_subcommand(
      "inspect", "Show registers, spills, LDS, occupancy and the hot loop");
  command.add_option("path", *path, "A bundle, or any AMD code object")
      ->type_name("DIR|FILE")
      ->required();
  CLI::Option *json = command.add_flag("--json")->description("Print JSON");
  auto ldsBytes = std::make_shared<int64_t>();
  addIntegerOption(command, "--lds", *ldsBytes,
                   "Bytes of LDS that a code object's launch adds (default 0)");
  command.callback([path, json, ldsBytes] {
    std::error_code unreadable;
    if (!std::filesystem::is_directory(*path, unreadable))
      return inspectCodeObject(*path, *ldsBytes, json->as<bool>());
    if (*ldsBytes)
      badInput("--lds is for a code object; a bundle's launches add none");
    inspectBundle(*path, json->as<bool>());
  });
}

} // namespace kernelgen
