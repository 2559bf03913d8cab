//===- Parameter.h - What an operation can be told --------------*- C++ -*-===//
//
// One parameter is a flag, an attribute of the problem op, a key of the
// manifest and a keyword in Python. All of them read it here, so they agree.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_OPERATION_PARAMETER_H
#define KERNELGEN_OPERATION_PARAMETER_H

#include "kernelgen/Support/DataType.h"
#include "kernelgen/Support/Names.h"

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace kernelgen {

/// A parameter's value. Words and types are their names.
using Setting =
    std::variant<bool, int64_t, double, std::string, std::vector<int64_t>>;
/// By the parameter's name.
using Settings = std::map<std::string, Setting, std::less<>>;

/// As the command line would take it.
std::string textOf(const Setting &value);

/// Both ends are included.
struct Limits {
  int64_t least = 1, most = INT32_MAX, multiple = 1;
};

/// Reads and writes one field of a problem, which must outlive it.
struct Parameter {
  /// A Number is an f32 that each call may replace, so it costs no build.
  enum class Kind { Flag, Integer, Number, Word, Type, Text, Lengths };

  /// As Python spells it. The flag has dashes for the underscores.
  std::string name;
  Kind kind;
  std::string help;
  std::function<Setting()> get;
  std::function<void(const Setting &)> set;

  /// What is allowed: integers within limits or from a list, numbers from
  /// `leastNumber` up, words from a list.
  Limits limits;
  std::vector<int64_t> integers;
  double leastNumber = 0;
  std::vector<std::string> words;

  /// These each state one fact, and can be chained.
  /// It has no default.
  Parameter &required() { return mark(isRequired); }
  /// 0 turns it off.
  Parameter &orNone() { return mark(takesNone); }
  /// The default follows from parameters before it, as `text` says.
  Parameter &byDefault(std::string text, std::function<Setting()> derive);
  /// It has a meaning only while that holds, as `text` says.
  Parameter &onlyWith(std::string text, std::function<bool()> holds);
  /// A model's config says it, so it may not be given beside one.
  Parameter &fromModel() { return mark(isFromModel); }
  /// A flag that also has the form --no-NAME.
  Parameter &negatable() { return mark(isNegatable); }
  /// It chooses what is built and changes no result, so no manifest holds it.
  Parameter &ofBuild() { return mark(isOfBuild); }
  /// Likewise, and `tune` chooses it.
  Parameter &tuned() { return ofBuild().mark(isTuned); }
  /// Likewise, and it names the run-time sizes that a bundle is wanted for.
  Parameter &wantedSizes() { return ofBuild().mark(namesSizes); }
  /// Manifests hold it only if it is not the default. A parameter that joins a
  /// released operation needs this, to keep stored tuning results valid.
  Parameter &addedLater() { return mark(isAddedLater); }
  /// Its names elsewhere, where they differ. A dot in a manifest's key nests.
  Parameter &attribute(std::string name) { return rename(attributeName, name); }
  Parameter &stored(std::string key) { return rename(manifestKey, key); }
  Parameter &alsoCalled(std::string name) { return rename(alias, name); }

  /// The name with dashes, as flags and messages have it.
  std::string dashedName() const;
  /// "from 1 to 4096".
  std::string allowed() const;
  bool applies() const { return !condition || condition(); }
  /// The value in its own kind, which may be given as text. Throws, naming the
  /// parameter and what is allowed, if it is not.
  Setting checked(const Setting &given) const;

  std::string attributeName, manifestKey, alias, defaultText, conditionText;
  std::function<Setting()> derive;
  std::function<bool()> condition;
  /// Turns another spelling of a word into the one that is listed.
  std::function<std::string(const std::string &)> respell;
  bool isRequired = false, takesNone = false, isFromModel = false;
  bool isNegatable = false, isOfBuild = false, isTuned = false;
  bool namesSizes = false, isAddedLater = false;

private:
  Parameter &mark(bool &fact) {
    fact = true;
    return *this;
  }
  Parameter &rename(std::string &place, std::string &name) {
    place = std::move(name);
    return *this;
  }
};

/// Each function adds a parameter for a field, whose first value is the
/// default.
class Parameters {
public:
  Parameter &flag(std::string name, bool &field, std::string help);
  /// One that is part of another's field.
  Parameter &flag(std::string name, std::function<bool()> get,
                  std::function<void(bool)> set, std::string help);
  Parameter &integer(std::string name, int64_t &field, Limits limits,
                     std::string help);
  Parameter &oneOf(std::string name, int64_t &field,
                   std::vector<int64_t> integers, std::string help);
  /// Above 0.
  Parameter &positive(std::string name, double &field, std::string help);
  Parameter &nonNegative(std::string name, double &field, std::string help);
  Parameter &type(std::string name, DataType &field,
                  const std::vector<DataType> &types, std::string help);
  /// The word for none is "none".
  Parameter &type(std::string name, std::optional<DataType> &field,
                  const std::vector<DataType> &types, std::string help);
  Parameter &word(std::string name, std::string &field,
                  std::vector<std::string> words, std::string help);
  Parameter &lengths(std::string name, std::vector<int64_t> &field,
                     std::string help);

  /// The enumeration's values count from 0, in the order of `words`.
  template <typename Enum>
    requires std::is_enum_v<Enum>
  Parameter &word(std::string name, Enum &field,
                  const std::vector<std::string> &words, std::string help) {
    return choice(
        std::move(name), words, std::move(help),
        [&field] { return static_cast<size_t>(field); },
        [&field](size_t index) { field = static_cast<Enum>(index); });
  }
  template <typename Enum, size_t Count>
  Parameter &word(std::string name, Enum &field,
                  const EnumNames<Enum, Count> &names, std::string help) {
    return word(
        std::move(name), field,
        std::vector<std::string>(names.names.begin(), names.names.end()),
        std::move(help));
  }

  /// The word for none is "none".
  template <typename Enum, size_t Count>
  Parameter &word(std::string name, std::optional<Enum> &field,
                  const EnumNames<Enum, Count> &names, std::string help) {
    std::vector<std::string> words(names.names.begin(), names.names.end());
    words.emplace_back("none");
    return choice(
        std::move(name), words, std::move(help),
        [&field] { return field ? static_cast<size_t>(*field) : Count; },
        [&field](size_t index) {
          field = index < Count ? std::optional(static_cast<Enum>(index))
                                : std::nullopt;
        });
  }

  /// What several operations have, and `tune` knows.
  Parameter &schedule(std::string &field);
  Parameter &exp2(std::string &field);

  auto begin() const { return list.begin(); }
  auto end() const { return list.end(); }
  /// Or null.
  const Parameter *find(std::string_view name) const;

private:
  template <typename Field>
  Parameter &add(std::string name, Parameter::Kind kind, Field &field,
                 std::string help);
  Parameter &add(std::string name, Parameter::Kind kind, std::string help);
  Parameter &choice(std::string name, const std::vector<std::string> &words,
                    std::string help, const std::function<size_t()> &get,
                    const std::function<void(size_t)> &set);

  std::deque<Parameter> list;
};

} // namespace kernelgen

#endif // KERNELGEN_OPERATION_PARAMETER_H
