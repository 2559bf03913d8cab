//===- Attention.cpp - kernel-gen attention -------------------------------===//

#include "Build.h"
#include "kernelgen/Model/Config.h"
#include "kernelgen/Support/Error.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>

namespace kernelgen {
namespace {

struct AttentionOptions {
  AttentionProblem given;
  const CLI::App *command = nullptr;
  std::optional<std::string> model;
  int64_t tensorParallel = 1, layer = 0;
  std::vector<CLI::Option *> shape;
  std::vector<int64_t> lengths;
  std::string exp2 = "auto", grid = "default";

  bool has(const std::string &flag) const { return command->count(flag) > 0; }

  template <typename Value>
  std::optional<Value> ifGiven(const std::string &flag, Value value) const {
    return has(flag) ? std::optional(value) : std::nullopt;
  }
};

AttentionProblem fromFlags(const AttentionOptions &options) {
  requireShape(options.shape);
  AttentionProblem problem = options.given;
  if (!options.has("--kv-heads"))
    problem.kvHeads = problem.heads;
  if (!options.has("--value-dim"))
    problem.valueDim = problem.headDim == 192 ? 128 : problem.headDim;
  if (!options.has("--scale"))
    problem.scale = 1 / std::sqrt(problem.headDim);
  return problem;
}

AttentionProblem fromModel(const AttentionOptions &options) {
  const AttentionProblem &given = options.given;
  auto [problem, notes] = readAttentionConfig(
      *options.model, options.tensorParallel,
      {options.ifGiven("--dtype", given.type),
       options.has("--no-causal") ? false
                                  : options.ifGiven("--causal", given.causal),
       options.ifGiven("--window", given.window),
       options.ifGiven("--scale", given.scale),
       options.ifGiven("--layer", options.layer)});
  for (const std::string &note : notes)
    std::cerr << "note: " << note << '\n';
  problem.sinks |= given.sinks;
  problem.packed = given.packed;
  problem.lse = given.lse;
  return problem;
}

CompiledBundle compileAttention(const AttentionOptions &options,
                                CompileOptions compile) {
  compile.sequenceLengths = options.lengths;
  compile.exp2 = options.exp2;
  compile.persistent = options.grid == "persistent";
  return compileProblem(options.model ? fromModel(options) : fromFlags(options),
                        compile);
}

void addShapeOptions(CLI::App &command, AttentionOptions &options) {
  AttentionProblem &given = options.given;
  std::vector<CLI::Option *> sizes{
      addIntegerOption(command, "--heads", given.heads, "Query heads"),
      addIntegerOption(command, "--head-dim", given.headDim,
                       "The width of q and k: 64, 128, 192 or 256"),
      addIntegerOption(command, "--kv-heads", given.kvHeads,
                       "Key and value heads (default: --heads)"),
      addIntegerOption(command, "--value-dim", given.valueDim,
                       "The width of v (default: --head-dim; 128 for 192)")};
  options.shape = {sizes[0], sizes[1]};
  CLI::Option *model =
      addModelOptions(command, options.model, options.tensorParallel, sizes);
  addIntegerOption(command, "--layer", options.layer,
                   "Which of the model's layers (default: 0)")
      ->needs(model);
}

} // namespace

void addAttentionCommand(CLI::App &app) {
  auto options = std::make_shared<AttentionOptions>();
  CLI::App &command =
      addBuildCommand(app, "attention", "Build flash attention for prefill",
                      [options](const CompileOptions &compile) {
                        return compileAttention(*options, compile);
                      });
  options->command = &command;
  addShapeOptions(command, *options);
  AttentionProblem &given = options->given;
  addTypeOption(command, given.type);
  CLI::Option *causal = command.add_flag(
      "--causal", given.causal,
      "Mask later keys; the last query lines up with the last key (default: "
      "the model's, or off)");
  command.add_flag("--no-causal")
      ->description("Mask no keys, even in a decoder's layer")
      ->disable_flag_override()
      ->excludes(causal);
  addIntegerOption(command, "--window", given.window,
                   "A causal query sees this many keys, its own included; 0 "
                   "for all (default: the model's, or 0)");
  command.add_flag("--sinks", given.sinks,
                   "Take a logit for each head that joins the denominator");
  command.add_flag("--packed,--varlen", given.packed,
                   "Sequences lie end to end, divided by cu_seqlens");
  command.add_flag("--lse", given.lse, "Also give each row's log-sum-exp");
  command
      .add_option("--scale", given.scale,
                  "Multiplies the scores, unless a call brings its own "
                  "(default: the model's, or 1/sqrt(head-dim))")
      ->type_name("X");
  addLengthsOption(command, "--seqlen", options->lengths,
                   "Build only the variants for these lengths");
  command
      .add_option("--exp2", options->exp2,
                  "The exponential; auto goes by target and length")
      ->transform(CLI::IsMember({"auto", "fast", "guarded"}, CLI::ignore_case));
  command
      .add_option("--grid", options->grid,
                  "A workgroup for each tile, or a few that loop over them")
      ->transform(CLI::IsMember({"default", "persistent"}, CLI::ignore_case));
}

} // namespace kernelgen
