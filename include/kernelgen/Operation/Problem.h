//===- Problem.h - An operation, and one of its problems --------*- C++ -*-===//
//
// An operation is declared once, in its folder of lib/Operations. Its command,
// its problem op, its manifest, its Python operator and its tests follow from
// that. docs/tutorial.md adds one.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_OPERATION_PROBLEM_H
#define KERNELGEN_OPERATION_PROBLEM_H

#include "kernelgen/Operation/Signature.h"

#include <any>
#include <memory>

namespace kernelgen {

class JsonField;
class Planner;
class Reference;

struct About {
  /// The command, and the `kind` of a manifest's problem.
  std::string name;
  /// One line, which --help shows; and Markdown, for the manual.
  std::string summary, description;
  /// The run-time size that `--size` sets and that plans are chosen by.
  std::string size;
  /// A regular expression that its kernels' names start with.
  std::string kernels;
  /// Flags, of small problems that differ in how they are compiled. Each has a
  /// golden on every target. A word with a `|` stands for each of its choices,
  /// and SMALL for a small tile that the target has.
  std::vector<std::string> examples;
  /// Flags of problems at the parameters' limits, for tests.
  std::vector<std::string> extremes;
  /// The fields that its schedules take, if it has any.
  std::vector<std::string> scheduleFields;
  /// Of its problem op, if not the name with underscores.
  std::string mnemonic;
};

/// Its functions take a struct of the type of `defaults`.
struct Declaration : About {
  Signature signature;
  std::any defaults;
  Parameters (*parameters)(std::any &);
  void (*check)(const std::any &);
  Settings (*derived)(const std::any &);
  std::shared_ptr<Reference> (*reference)(const std::any &);

  /// With their default values, which must not be changed through them.
  Parameters listParameters() const;
  bool isTunable() const;
};

/// Declares the operation whose problems are a `Fields`. That struct has:
///
///   static constexpr auto declaration   the function that calls this one
///   Parameters parameters()             one for each field
///   std::shared_ptr<Reference> reference() const
///   void check() const                  optional: rules across parameters
///   Settings derived() const            optional: more names for the signature
template <typename Fields>
Declaration declare(About about, Signature signature) {
  if (about.mnemonic.empty())
    std::ranges::replace_copy(about.name, std::back_inserter(about.mnemonic),
                              '-', '_');
  return {
      std::move(about),
      std::move(signature),
      Fields(),
      [](std::any &any) { return std::any_cast<Fields &>(any).parameters(); },
      [](const std::any &any) {
        if constexpr (requires { &Fields::check; })
          std::any_cast<const Fields &>(any).check();
      },
      [](const std::any &any) -> Settings {
        if constexpr (requires { &Fields::derived; })
          return std::any_cast<const Fields &>(any).derived();
        return {};
      },
      [](const std::any &any) {
        return std::any_cast<const Fields &>(any).reference();
      }};
}

/// An operation, with a value for each of its parameters.
class Problem {
public:
  /// It is not checked.
  template <typename Fields>
    requires requires { Fields::declaration(); }
  Problem(const Fields &fields)
      : declared(&Fields::declaration()), fields(fields) {}

  /// What is not given has its default. Throws for a bad or missing value.
  Problem(const Declaration &declaration, const Settings &given);
  /// From a manifest's `problem`.
  static Problem read(const Declaration &declaration, const JsonField &stored);

  /// The same problem but for those values.
  Problem with(const Settings &given) const;
  /// Throws for the first value that is not allowed.
  void check() const;

  const Declaration &declaration() const { return *declared; }
  template <typename Fields>
  const Fields &as() const {
    return std::any_cast<const Fields &>(fields);
  }

  /// Of every parameter that applies.
  Settings settings() const;
  std::vector<TensorSpec> tensors() const;
  std::vector<ScalarSpec> scalars() const;
  /// The run-time sizes that the bundle is wanted for, or none for all.
  std::vector<int64_t> wantedSizes() const;
  std::shared_ptr<Reference> reference() const {
    return declared->reference(fields);
  }
  /// The text of Manifest::problem, which is also the key of tuning results.
  std::string toJson() const;

private:
  void apply(const Settings &given, bool fillsDefaults);
  /// These must only be read.
  Parameters parameters() const;

  const Declaration *declared;
  std::any fields;
};

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_PROBLEM_H
