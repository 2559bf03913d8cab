//===- Parameter.cpp - What an operation can be told ----------------------===//

#include "kernelgen/Operation/Parameter.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <cfloat>
#include <charconv>

namespace kernelgen {
namespace {

using Kind = Parameter::Kind;
using Integers = std::vector<int64_t>;

constexpr std::string_view noType = "none";
/// Kernels may multiply a number by log2(e).
constexpr double mostNumber = 1.7e38;

/// "a, b or c".
std::string alternatives(const auto &items) {
  std::string text = commaList(items);
  if (size_t last = text.rfind(", "); last != std::string::npos)
    text.replace(last, 2, " or ");
  return text;
}

/// The value itself, or all of its text. Integers are decimal, whatever their
/// first digit.
template <typename Number>
std::optional<Number> numberIn(const Setting &given) {
  if (const auto *number = std::get_if<Number>(&given))
    return *number;
  if (const auto *integer = std::get_if<int64_t>(&given))
    return static_cast<Number>(*integer);
  const auto *text = std::get_if<std::string>(&given);
  if (!text)
    return std::nullopt;
  Number number{};
  const char *end = text->data() + text->size();
  auto [stop, error] = std::from_chars(text->data(), end, number);
  return error == std::errc() && stop == end ? std::optional(number)
                                             : std::nullopt;
}

std::optional<Integers> listIn(const Setting &given) {
  if (const auto *list = std::get_if<Integers>(&given))
    return *list;
  Integers list;
  std::istringstream items(textOf(given));
  for (std::string item; std::getline(items >> std::ws, item, ',');) {
    item.erase(item.find_last_not_of(' ') + 1);
    std::optional<int64_t> number = numberIn<int64_t>(item);
    if (!number)
      return std::nullopt;
    list.push_back(*number);
  }
  return list;
}

/// In the parameter's kind if it can be, and else as it is.
Setting convert(const Parameter &parameter, const Setting &given) {
  auto orGiven = [&](const auto &value) {
    return value ? Setting(*value) : given;
  };
  if (parameter.kind == Kind::Integer)
    return orGiven(numberIn<int64_t>(given));
  if (parameter.kind == Kind::Number)
    return orGiven(numberIn<double>(given));
  if (parameter.kind == Kind::Lengths)
    return orGiven(listIn(given));
  if (parameter.words.empty() || !std::holds_alternative<std::string>(given))
    return given;
  std::string word = std::get<std::string>(given);
  std::ranges::transform(word, word.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return parameter.respell ? parameter.respell(word) : word;
}

bool isAllowed(const Parameter &p, const Setting &value) {
  auto isWithin = [&](int64_t n) {
    return n >= p.limits.least && n <= p.limits.most &&
           n % p.limits.multiple == 0;
  };
  if (value.index() != p.get().index())
    return false;
  if (const auto *n = std::get_if<int64_t>(&value))
    return (p.takesNone && *n == 0) ||
           (p.integers.empty() ? isWithin(*n)
                               : std::ranges::count(p.integers, *n) != 0);
  if (const auto *x = std::get_if<double>(&value))
    return (p.takesNone && *x == 0) ||
           (*x >= p.leastNumber && *x <= mostNumber);
  if (const auto *list = std::get_if<Integers>(&value))
    return std::ranges::all_of(*list, isWithin);
  return p.words.empty() ||
         std::ranges::count(p.words, std::get<std::string>(value)) != 0;
}

Parameter &listTypes(Parameter &parameter, const std::vector<DataType> &types) {
  for (DataType type : types)
    parameter.words.emplace_back(nameOf(type));
  parameter.respell = [](const std::string &word) {
    std::optional<DataType> type = parseDataType(word);
    return type ? std::string(nameOf(*type)) : word;
  };
  return parameter.name == "dtype" ? parameter.attribute("type") : parameter;
}

} // namespace

std::string textOf(const Setting &value) {
  if (const auto *flag = std::get_if<bool>(&value))
    return *flag ? "true" : "false";
  if (const auto *integer = std::get_if<int64_t>(&value))
    return std::to_string(*integer);
  if (const auto *number = std::get_if<double>(&value)) {
    std::array<char, 32> text{};
    return {text.data(), std::to_chars(text.begin(), text.end(), *number).ptr};
  }
  if (const auto *list = std::get_if<Integers>(&value)) {
    std::string text = commaList(*list);
    std::erase(text, ' ');
    return text;
  }
  return std::get<std::string>(value);
}

Parameter &Parameter::byDefault(std::string text,
                                std::function<Setting()> derive) {
  this->derive = std::move(derive);
  return rename(defaultText, text);
}

Parameter &Parameter::onlyWith(std::string text, std::function<bool()> holds) {
  condition = std::move(holds);
  return rename(conditionText, text);
}

std::string Parameter::dashedName() const {
  std::string dashed = name;
  std::ranges::replace(dashed, '_', '-');
  return dashed;
}

std::string Parameter::allowed() const {
  std::string_view none = takesNone ? ", or 0 for none" : "";
  std::string range = strCat("from ", limits.least, " to ", limits.most);
  switch (kind) {
  case Kind::Flag:
    return "true or false";
  case Kind::Integer:
    if (!integers.empty())
      return strCat(alternatives(integers), none);
    if (limits.multiple > 1)
      return strCat("a multiple of ", limits.multiple, ' ', range, none);
    return strCat(range, none);
  case Kind::Number:
    return strCat(leastNumber > 0 ? "above 0" : "at least 0",
                  " and at most 1.7e38", none);
  case Kind::Word:
  case Kind::Type:
    return alternatives(words);
  case Kind::Lengths:
    return "a list of integers " + range;
  case Kind::Text:
    break;
  }
  return name == "schedule" ? "text" : "what kernelgen.language.formula gives";
}

Setting Parameter::checked(const Setting &given) const {
  Setting value = convert(*this, given);
  if (isAllowed(*this, value))
    return value;
  bool isText = std::holds_alternative<std::string>(value);
  bool isFraction = kind == Kind::Integer && value.index() != get().index();
  badInput(dashedName(), " is ", isText ? quote(textOf(value)) : textOf(value),
           "; it must be ", isFraction ? "a decimal integer, " : "", allowed());
}

Parameter &Parameters::add(std::string name, Kind kind, std::string help) {
  Parameter &parameter = list.emplace_back();
  parameter.attributeName = parameter.manifestKey = name;
  parameter.name = std::move(name);
  parameter.kind = kind;
  parameter.help = std::move(help);
  return parameter;
}

template <typename Field>
Parameter &Parameters::add(std::string name, Kind kind, Field &field,
                           std::string help) {
  Parameter &parameter = add(std::move(name), kind, std::move(help));
  parameter.get = [&field] { return field; };
  parameter.set = [&field](const Setting &value) {
    field = std::get<Field>(value);
  };
  return parameter;
}

Parameter &Parameters::flag(std::string name, bool &field, std::string help) {
  return add(std::move(name), Kind::Flag, field, std::move(help));
}

Parameter &Parameters::flag(std::string name, std::function<bool()> get,
                            std::function<void(bool)> set, std::string help) {
  Parameter &added = add(std::move(name), Kind::Flag, std::move(help));
  added.get = std::move(get);
  added.set = [set = std::move(set)](const Setting &value) {
    set(std::get<bool>(value));
  };
  return added;
}

Parameter &Parameters::integer(std::string name, int64_t &field, Limits limits,
                               std::string help) {
  Parameter &added =
      add(std::move(name), Kind::Integer, field, std::move(help));
  added.limits = limits;
  return added;
}

Parameter &Parameters::oneOf(std::string name, int64_t &field,
                             Integers integers, std::string help) {
  Parameter &added =
      integer(std::move(name), field, {integers.front(), integers.back()},
              std::move(help));
  added.integers = std::move(integers);
  return added;
}

Parameter &Parameters::positive(std::string name, double &field,
                                std::string help) {
  Parameter &added = nonNegative(std::move(name), field, std::move(help));
  added.leastNumber = FLT_MIN;
  return added;
}

Parameter &Parameters::nonNegative(std::string name, double &field,
                                   std::string help) {
  return add(std::move(name), Kind::Number, field, std::move(help));
}

Parameter &Parameters::type(std::string name, DataType &field,
                            const std::vector<DataType> &types,
                            std::string help) {
  Parameter &added = add(std::move(name), Kind::Type, std::move(help));
  added.get = [&field] { return std::string(nameOf(field)); };
  added.set = [&field](const Setting &value) {
    field = *parseDataType(textOf(value));
  };
  return listTypes(added, types);
}

Parameter &Parameters::type(std::string name, std::optional<DataType> &field,
                            const std::vector<DataType> &types,
                            std::string help) {
  Parameter &added = add(std::move(name), Kind::Type, std::move(help));
  added.get = [&field] { return std::string(field ? nameOf(*field) : noType); };
  added.set = [&field](const Setting &value) {
    field = parseDataType(textOf(value));
  };
  listTypes(added, types).words.emplace_back(noType);
  return added;
}

Parameter &Parameters::word(std::string name, std::string &field,
                            std::vector<std::string> words, std::string help) {
  Parameter &added = add(std::move(name), Kind::Word, field, std::move(help));
  added.words = std::move(words);
  return added;
}

Parameter &Parameters::choice(std::string name,
                              const std::vector<std::string> &words,
                              std::string help,
                              const std::function<size_t()> &get,
                              const std::function<void(size_t)> &set) {
  Parameter &added = add(std::move(name), Kind::Word, std::move(help));
  added.words = words;
  added.get = [words, get] { return words[get()]; };
  added.set = [words, set](const Setting &value) {
    set(std::ranges::find(words, textOf(value)) - words.begin());
  };
  return added;
}

Parameter &Parameters::lengths(std::string name, Integers &field,
                               std::string help) {
  return add(std::move(name), Kind::Lengths, field, std::move(help));
}

Parameter &Parameters::schedule(std::string &field) {
  return add("schedule", Kind::Text, field, "Build only this schedule")
      .ofBuild();
}

Parameter &Parameters::exp2(std::string &field) {
  return word("exp2", field, {"auto", "fast", "guarded"},
              "The exponential; auto goes by target and length")
      .tuned();
}

const Parameter *Parameters::find(std::string_view name) const {
  auto found = std::ranges::find(list, name, &Parameter::name);
  return found == list.end() ? nullptr : &*found;
}

} // namespace kernelgen
