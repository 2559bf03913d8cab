//===- OperationCommands.cpp - A command for each declared operation ------===//

#include "Build.h"
#include "Operations/Custom/Operation.h"
#include "Overwrite.h"
#include "TuneSearch.h"
#include "kernelgen/Model/Config.h"
#include "kernelgen/Operation/Registry.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/File.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace kernelgen {
namespace {

using Kind = Parameter::Kind;

/// What a command line says of its problem.
struct Request {
  const Declaration &operation;
  Settings given;
  std::optional<ModelSource> model;

  Problem problem() const {
    if (!model)
      return {operation, given};
    ModelProblem read = readModel(operation, *model, given);
    for (const std::string &note : read.notes)
      std::cerr << "note: " << note << '\n';
    return read.problem;
  }
};

std::string helpOf(const Parameter &parameter) {
  std::string help = parameter.help;
  if (parameter.kind != Kind::Flag && parameter.kind != Kind::Text)
    help += ": " + parameter.allowed();
  if (parameter.condition)
    help += "; needs " + parameter.conditionText;
  std::string usual = textOf(parameter.get());
  if (parameter.derive)
    return strCat(help, " (default: ", parameter.defaultText, ')');
  if (parameter.isRequired)
    return help +
           (parameter.isFromModel ? " (or give --model)" : " (required)");
  bool isWorthSaying = usual != "false" && usual != "0" && !usual.empty();
  return isWorthSaying ? strCat(help, " (default: ", usual, ')') : help;
}

void addParameter(CLI::App &command, const Parameter &parameter,
                  Settings &given) {
  std::string flag = "--" + parameter.dashedName(), name = parameter.name;
  if (!parameter.alias.empty())
    flag += ",--" + parameter.alias;
  if (parameter.kind == Kind::Flag) {
    auto addSwitch = [&](const std::string &flag, bool on,
                         const std::string &help) {
      return command.add_flag_function(
          flag,
          [&given, name, on](int64_t count) {
            given[name] = on == (count > 0);
          },
          help);
    };
    CLI::Option *on = addSwitch(flag, true, helpOf(parameter));
    if (parameter.isNegatable)
      addSwitch("--no-" + parameter.dashedName(), false, "The opposite")
          ->excludes(on);
    return;
  }
  CLI::Option *option = command.add_option_function<std::string>(
      flag, [&given, name](const std::string &text) { given[name] = text; },
      helpOf(parameter));
  if (parameter.kind == Kind::Lengths)
    option->type_name("LIST")->delimiter(',')->join(',');
  else if (parameter.kind == Kind::Text)
    option->type_name("JSON");
  else if (parameter.words.empty())
    option->type_name(parameter.kind == Kind::Number ? "X" : "N");
  else
    option->type_name("WORD");
}

void addModelOptions(CLI::App &command, std::optional<ModelSource> &model) {
  auto source = [&model]() -> ModelSource & {
    return model ? *model : model.emplace();
  };
  auto add = [&](const char *flag, const char *type, const char *help,
                 const std::function<void(const std::string &)> &store) {
    return command.add_option_function<std::string>(flag, store, help)
        ->type_name(type);
  };
  CLI::Option *path =
      add("--model", "FILE",
          "Take the layer, and its defaults, from a Hugging Face config.json",
          [=](const std::string &text) { source().path = text; });
  add("--tp", "N", "Split the layer over this many ranks (default: 1)",
      [=](const std::string &text) {
        source().tensorParallel = parseInteger("--tp", text);
      })
      ->needs(path);
  add("--layer", "N", "Which of the model's layers, where they differ",
      [=](const std::string &text) {
        source().layer = parseInteger("--layer", text);
      })
      ->needs(path);
}

CLI::App &addBuild(CLI::App &app, const std::shared_ptr<Request> &request) {
  const Declaration &operation = request->operation;
  CLI::App &command =
      addBuildCommand(app, operation.name, operation.summary,
                      [request](const CompileOptions &options) {
                        return compileProblem(request->problem(), options);
                      });
  if (operation.scheduleFields.empty())
    hideOptions(command, {"--tile", "--schedule"});
  if (!operation.isTunable())
    hideOptions(command, {"--tuning-db", "--tuning-units"});
  return command;
}

CLI::App &addSearch(CLI::App &tune, const std::shared_ptr<Request> &request) {
  return addSearchCommand(tune, request->operation.name, [request] {
    for (const Parameter &parameter : request->operation.listParameters())
      if (parameter.isTuned && request->given.contains(parameter.name))
        badInput("--", parameter.dashedName(),
                 " is one of the things that tune chooses");
    return request->problem();
  });
}

/// A kernel of the user's declares itself, in its file.
void addCustomCommand(CLI::App &app, bool tunes) {
  constexpr uint64_t maxBytes = 16 << 20;
  auto file = std::make_shared<std::string>();
  auto problem = [file] {
    return readCustom(readFile(*file, maxBytes), *file);
  };
  std::string name(customName);
  CLI::App &command =
      tunes ? addSearchCommand(app, name, problem)
            : addBuildCommand(app, name,
                              "A kernel that kernelgen.language has recorded",
                              [=, &app](const CompileOptions &options) {
                                checkSource(*file, app.get_subcommand(name)
                                                       ->get_option("--output")
                                                       ->as<std::string>());
                                return compileProblem(problem(), options);
                              });
  command.add_option("file", *file, "The recording")
      ->type_name("FILE.json")
      ->required();
}

} // namespace

void addOperationCommands(CLI::App &app) {
  bool tunes = app.get_name() == "tune";
  for (const Declaration *operation : allOperations()) {
    if (tunes && !operation->isTunable())
      continue;
    auto request = std::make_shared<Request>(Request{*operation});
    CLI::App &command =
        tunes ? addSearch(app, request) : addBuild(app, request);
    // The commands have a --schedule of their own.
    for (const Parameter &parameter : operation->listParameters())
      if (parameter.name != "schedule")
        addParameter(command, parameter, request->given);
    if (isReadFromModels(*operation))
      addModelOptions(command, request->model);
  }
  addCustomCommand(app, tunes);
}

} // namespace kernelgen
