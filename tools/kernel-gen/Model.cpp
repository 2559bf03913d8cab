//===- Model.cpp - kernel-gen model ---------------------------------------===//

#include "Build.h"
#include "ModelFolder.h"
#include "Verify.h"
#include "kernelgen/Model/DecodeStep.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

namespace kernelgen {
namespace {

using Json = nlohmann::ordered_json;

constexpr int indexVersion = 1;

struct ModelOptions {
  DecodeOptions decode;
  BuildOptions build;
  bool list = false;
};

/// "0-2, 5", or "3, 7 ... 47" for those that recur. The index has them all.
std::string describeLayers(const std::vector<int64_t> &layers) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    int64_t stride =
        first + 1 < layers.size() ? layers[first + 1] - layers[first] : 1;
    while (last + 1 < layers.size() &&
           layers[last + 1] - layers[last] == stride)
      ++last;
    if (stride > 1 && last < first + 3)
      last = first;
    std::string run = std::to_string(layers[first]);
    if (last > first && stride > 1)
      run += strCat(", ", layers[first + 1], " ... ", layers[last]);
    else if (last > first)
      run += strCat('-', layers[last]);
    runs.push_back(run);
  }
  constexpr size_t mostRuns = 5;
  if (runs.size() > mostRuns)
    return strCat(runs[0], ", ", runs[1], " ... ", runs.back());
  return runs.empty() ? "-" : commaList(runs);
}

/// The parameters that differ from their defaults.
std::string describeProblem(const Problem &problem) {
  Settings settings = problem.settings();
  std::string text;
  for (const Parameter &parameter : problem.declaration().listParameters()) {
    auto found = settings.find(parameter.name);
    if (found == settings.end() || found->second == parameter.get())
      continue;
    const Setting &value = found->second;
    text += (text.empty() ? "" : " ") + parameter.dashedName();
    if (const auto *number = std::get_if<double>(&value))
      text += strCat('=', *number);
    else if (value != Setting(true))
      text += '=' + textOf(value);
  }
  return text;
}

void printTables(const DecodeStep &step, const CompileOptions &options) {
  Table built({"role", "layers", "bundle", "problem"});
  for (const auto &[problem, uses] : step.operations)
    for (const DecodeStep::Use &use : uses)
      built.addRow(
          {use.role, describeLayers(use.layers), bundleNameOf(problem, options),
           &use == &uses.front() ? describeProblem(problem) : "the same"});
  std::cout << built << '\n';
  if (!step.missing.empty()) {
    Table missing({"missing", "layers"});
    for (const auto &[what, layers] : step.missing)
      missing.addRow({what, describeLayers(layers)});
    std::cout << missing << '\n';
  }
  std::cout << step.modelType << ": " << step.operations.size()
            << " bundles, and " << step.missing.size() << " missing.\n"
            << "The embedding, the table of angles, sums over ranks and "
               "sampling are the caller's.\n";
}

Json makeIndex(const DecodeStep &step, const DecodeOptions &decode,
               const CompileOptions &options) {
  Json index = {{"format", modelIndexFormat},   {"version", indexVersion},
                {"model_type", step.modelType}, {"layers", step.layers},
                {"tp", decode.tensorParallel},  {"targets", Json::array()},
                {"operations", Json::array()},  {"missing", Json::array()},
                {"notes", step.notes}};
  for (const Target &target : options.targets)
    index["targets"].push_back(target.id());
  for (const auto &[problem, uses] : step.operations) {
    Json entry = {{"kind", problem.declaration().name},
                  {"bundle", bundleNameOf(problem, options)},
                  {"problem", Json::parse(problem.toJson())}};
    for (const auto &[role, modules, layers] : uses)
      entry["uses"].push_back(
          {{"role", role}, {"modules", modules}, {"layers", layers}});
    index["operations"].push_back(entry);
  }
  for (const auto &[what, layers] : step.missing)
    index["missing"].push_back({{"what", what}, {"layers", layers}});
  return index;
}

/// A path in a note need not be UTF-8.
std::string textOfIndex(const Json &index) {
  return index.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::map<std::string, CompiledBundle>
compileAll(const DecodeStep &step, const CompileOptions &options) {
  std::vector<Problem> problems;
  for (const auto &[problem, uses] : step.operations)
    problems.push_back(problem);
  auto results = compileProblems(problems, options);
  std::map<std::string, CompiledBundle> bundles;
  auto result = results.begin();
  for (const auto &[problem, uses] : step.operations) {
    try {
      bundles[bundleNameOf(problem, options)] = (result++)->get();
    } catch (const Error &error) {
      throw Error(error.kind(),
                  strCat("in the ", problem.declaration().name, " for ",
                         uses[0].role, ", ", error.what()));
    }
  }
  return bundles;
}

/// Prints each report, or adds it to its entry. Returns what failed.
std::string verifyAll(Json &index, const BuildOptions &options) {
  std::string failures;
  for (Json &entry : index["operations"]) {
    std::string name = entry["bundle"];
    std::ostringstream report;
    try {
      verifyBundle(std::filesystem::path(options.folder) / name, report,
                   options.json);
    } catch (const Error &error) {
      if (error.kind() != ErrorKind::CheckFailed)
        throw;
      failures += strCat('\n', name, ": ", error.what());
    }
    if (!options.json)
      std::cout << '\n' << name << '\n' << report.str() << std::flush;
    else if (!report.view().empty())
      entry["verify"] = Json::parse(report.str());
  }
  return failures;
}

void buildModel(const ModelOptions &options) {
  const BuildOptions &build = options.build;
  CompileOptions compile = toCompileOptions(build);
  if (!options.list && (build.folder.empty() || compile.targets.empty()))
    badInput(build.folder.empty() ? "--output" : "--arch",
             " is required, unless --list is given");
  if (!options.list)
    checkModelDestination(build.folder);
  DecodeStep step = readDecodeStep(options.decode);
  for (const std::string &note : step.notes)
    std::cerr << "note: " << note << '\n';
  Json index = makeIndex(step, options.decode, compile);
  if (!options.list)
    writeModel(compileAll(step, compile), textOfIndex(index), build.folder);

  if (!build.json)
    printTables(step, compile);
  std::string failures = build.verify ? verifyAll(index, build) : "";
  if (build.json)
    std::cout << textOfIndex(index);
  if (!failures.empty())
    failCheck("some bundles are wrong:", failures);
}

} // namespace

void addModelCommand(CLI::App &app) {
  auto options = std::make_shared<ModelOptions>();
  DecodeOptions &decode = options->decode;
  CLI::App &command =
      *app.add_subcommand("model", "Build every kernel that a model needs");
  command
      .add_option("config", decode.path,
                  "A Hugging Face config.json, or its checkpoint's folder")
      ->type_name("FILE|DIR")
      ->required();
  addBuildOptions(command, options->build);
  // No schedule suits all operations.
  for (const char *flag : {"--tile", "--schedule"})
    command.remove_option(command.get_option(flag));
  command.get_option("--output")
      ->required(false)
      ->description("The model's folder");
  addIntegerOption(command, "--tp", decode.tensorParallel,
                   "Split the model over this many ranks (default: 1)");
  addIntegerOption(command, "--page-size", decode.pageSize,
                   "The tokens in a page of the cache (default: 16)");
  command
      .add_option("--dtype", decode.type, "bf16 or fp16 (default: the model's)")
      ->type_name("WORD");
  command
      .add_option("--kv-dtype", decode.cacheType,
                  "Of the cache: fp8 or fp8-fnuz (default: --dtype)")
      ->type_name("WORD");
  command.add_flag("--ep", decode.expertParallel,
                   "The ranks of --tp share out whole experts");
  command.add_flag("--unfused", decode.unfused,
                   "Build each step apart, as vLLM and SGLang call them");
  command
      .add_flag("--list", options->list, "Print the report, and build nothing")
      ->excludes("--verify");
  command.callback([options] { buildModel(*options); });
}

} // namespace kernelgen
