//===- ModulePatterns.cpp - Lists that name a model's modules -------------===//

#include "ModulePatterns.h"

#include "Keys.h"

#include <fnmatch.h>
#include <regex>
#include <unordered_map>
#include <utility>

namespace kernelgen {
namespace {

constexpr size_t maxExpressions = 1024, maxExpressionBytes = 1024;
constexpr int64_t maxSteps = 1 << 20;
constexpr std::string_view digits = "0123456789";
constexpr std::string_view useFlag =
    ". Name the experts' format with --weights";

/// Counts the letters that a search looks at, since std::regex would backtrack
/// without end.
struct Cursor {
  using iterator_category = std::bidirectional_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char *;
  using reference = const char &;

  reference operator*() const {
    if (++*steps > maxSteps)
      throw std::regex_error(std::regex_constants::error_complexity);
    return *at;
  }
  Cursor &operator++() { return *this = {at + 1, steps}; }
  Cursor &operator--() { return *this = {at - 1, steps}; }
  Cursor operator++(int) { return std::exchange(*this, {at + 1, steps}); }
  bool operator==(const Cursor &other) const { return at == other.at; }

  pointer at = nullptr;
  int64_t *steps = nullptr;
};

/// Python gives the other escaped letters meanings that std::regex lacks, and
/// std::regex would take them for plain letters.
bool hasForeignEscape(std::string_view text) {
  for (size_t at = text.find('\\'); at < text.size() - 1;
       at = text.find('\\', at + 2))
    if (unsigned char letter = text[at + 1];
        std::isalpha(letter) &&
        std::string_view("bBdDsSwW").find(letter) == text.npos)
      return true;
  return false;
}

/// For each digit, one that the expression cannot tell from it. Those that it
/// does not spell are all alike, unless it has a range or a back-reference.
std::string mergeDigits(const std::string &text) {
  static const std::regex everyDigit(R"(\[0-9\])"), telling(R"([-\\]\d|\d-)");
  std::string rest = std::regex_replace(text, everyDigit, "");
  std::string merged(digits);
  if (std::regex_search(rest, telling))
    return merged;
  size_t unspelt = digits.find_first_not_of(rest);
  for (char &digit : merged)
    if (rest.find(digit) == rest.npos)
      digit = digits[unspelt];
  return merged;
}

} // namespace

class ModulePatterns::Expression {
public:
  Expression(JsonField pattern, std::string_view body, Syntax syntax)
      : field(std::move(pattern)), text(body), syntax(syntax) {
    if (text.size() > maxExpressionBytes)
      field.mustBe("at most ", maxExpressionBytes, " bytes long", useFlag);
    merged = mergeDigits(text);
    // No expression starts with a star.
    if (syntax == Syntax::Transformers && text.starts_with('*'))
      this->syntax = Syntax::Shell;
    if (this->syntax == Syntax::Shell)
      return;
    if (hasForeignEscape(text))
      refuse();
    try {
      regex.assign(text);
    } catch (const std::regex_error &) {
      refuse();
    }
  }

  bool matches(std::span<const std::string> names) {
    // "All but X" would catch a module by any name that its author never saw.
    if (text.find("(?!") != text.npos)
      names = names.first(1);
    return std::ranges::any_of(
        names, [&](const std::string &name) { return recall(name); });
  }

  const JsonField field;

private:
  [[noreturn]] void refuse() const {
    field.reject("is ", quote(field.asString()),
                 ", an expression that kernel-gen cannot evaluate", useFlag);
  }

  /// A model has a hundred thousand names, which differ only in their numbers.
  bool recall(std::string name) {
    if (merged == digits)
      return evaluate(name);
    for (char &letter : name)
      if (letter >= '0' && letter <= '9')
        letter = merged[letter - '0'];
    auto [entry, isNew] = known.try_emplace(name);
    if (isNew)
      entry->second = evaluate(name);
    return entry->second;
  }

  bool evaluate(const std::string &name) const try {
    if (syntax == Syntax::Shell)
      return fnmatch(text.c_str(), name.c_str(), 0) == 0;
    int64_t steps = 0;
    auto at = [&](size_t place) { return Cursor{name.data() + place, &steps}; };
    if (syntax == Syntax::CompressedTensors)
      return std::regex_search(at(0), at(name.size()), regex,
                               std::regex_constants::match_continuous);
    // The match must end where a part of the name does.
    for (size_t end = name.size(); end > 0; --end)
      if ((end == name.size() || name[end] == '.' || name[end - 1] == '.') &&
          std::regex_match(at(0), at(end), regex))
        return true;
    return false;
  } catch (const std::regex_error &) {
    refuse();
  }

  std::string text, merged;
  Syntax syntax;
  std::regex regex;
  std::unordered_map<std::string, bool> known;
};

ModulePatterns::ModulePatterns(Syntax syntax) : syntax(syntax) {}
ModulePatterns::~ModulePatterns() = default;

void ModulePatterns::add(const JsonField &pattern) {
  std::string_view text = pattern.asString();
  // A layer's number has no bearing on an expert's.
  static const std::regex bearsOnNone(R"(layers\.\d+(\.[a-z]|$)|\[0-9\])");
  spellsNumbers = spellsNumbers || text.size() > maxExpressionBytes ||
                  std::regex_replace(std::string(text), bearsOnNone, "")
                          .find_first_of(digits) != std::string::npos;
  Syntax own = syntax;
  if (text.starts_with("re:")) {
    text.remove_prefix(3);
    own = Syntax::CompressedTensors;
  } else if (syntax == Syntax::CompressedTensors) {
    // An expert is three Linears in a checkpoint, and part of one module later.
    if (isListed(text, "Linear FusedMoE") || text.ends_with("Experts"))
      byClass = pattern;
    else
      literals.insert_or_assign(std::string(text), pattern);
    return;
  } else if (text.find_first_of("*?+|$^\\([{") == text.npos) {
    text.remove_suffix(text.ends_with('.'));
    text.remove_prefix(text.starts_with('.'));
    literals.insert_or_assign(std::string(text), pattern);
    return;
  }
  if (expressions.size() == maxExpressions)
    pattern.reject("is one too many: a list may hold ", maxExpressions,
                   " expressions", useFlag);
  expressions[pattern.asString()] =
      std::make_unique<Expression>(pattern, text, own);
}

const JsonField *ModulePatterns::matchLiteral(std::string_view name) const {
  auto lookUp = [&](std::string_view text) {
    auto found = literals.find(text);
    return found == literals.end() ? nullptr : &found->second;
  };
  const JsonField *found = lookUp(name);
  if (syntax == Syntax::CompressedTensors)
    return found;
  for (size_t dot = name.find('.'); !found && dot != name.npos;
       dot = name.find('.', dot + 1))
    if (found = lookUp(name.substr(0, dot)); !found)
      found = lookUp(name.substr(dot + 1));
  return found;
}

const JsonField *ModulePatterns::match(std::span<const std::string> names) {
  for (const std::string &name : names)
    if (const JsonField *literal = matchLiteral(name))
      return literal;
  for (const auto &[text, expression] : expressions)
    if (expression->matches(names))
      return &expression->field;
  return byClass ? &*byClass : nullptr;
}

} // namespace kernelgen
