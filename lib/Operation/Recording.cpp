//===- Recording.cpp - What a Python function did -------------------------===//

#include "kernelgen/Operation/Recording.h"

#include "kernelgen/Support/Floats.h"
#include "kernelgen/Support/Json.h"

#include <charconv>
#include <cmath>
#include <mutex>
#include <numbers>
#include <set>

namespace kernelgen {
namespace recorded {
namespace {

class Reader {
public:
  Block read(const JsonField &stored) {
    size_t outer = order.size();
    Block block{define(stored["takes"])};
    for (const JsonField &each : stored["body"].elements(maxValues)) {
      Statement &statement = block.body.emplace_back(
          Statement{.op = each["op"].asString(), .in = use(each["in"])});
      statement.at = each["at"].asInteger(0);
      if (std::optional<JsonField> word = each.find("word"))
        statement.word = word->asString();
      if (std::optional<JsonField> blocks = each.find("blocks"))
        for (const JsonField &inner : blocks->elements(2))
          statement.blocks.push_back(read(inner));
      statement.out = define(each["out"]);
    }
    block.gives = use(stored["gives"]);
    for (; order.size() > outer; order.pop_back())
      inReach.erase(order.back());
    return block;
  }

private:
  Ids define(const JsonField &list) {
    Ids ids;
    for (const JsonField &each : list.elements(maxValues)) {
      size_t id = ids.emplace_back(each.asInteger(0, maxValues - 1));
      if (!made.insert(id).second)
        each.mustBe("a new value");
      inReach.insert(order.emplace_back(id));
    }
    return ids;
  }

  Ids use(const JsonField &list) const {
    Ids ids;
    for (const JsonField &each : list.elements(maxValues))
      if (!inReach.contains(ids.emplace_back(each.asInteger(0))))
        each.mustBe("a value that is in reach");
    return ids;
  }

  std::set<size_t> made, inReach;
  Ids order;
};

template <typename Number>
Number numberIn(const std::string &word) {
  Number number{};
  const char *end = word.data() + word.size();
  auto [stop, error] = std::from_chars(word.data(), end, number);
  if (error != std::errc() || stop != end)
    badInput(quote(word), " is not a number of 64 bits");
  return number;
}

} // namespace

Block Block::read(const JsonField &stored) { return Reader().read(stored); }

void Statement::expect(size_t operands, size_t results,
                       size_t blockCount) const {
  if (in.size() != operands || out.size() != results ||
      blocks.size() != blockCount)
    badInput("the recording's ", quote(op), " is malformed");
}

int64_t Statement::integer() const { return numberIn<int64_t>(word); }

double Statement::number() const { return numberIn<double>(word); }

DataType Statement::type() const {
  using enum DataType;
  std::optional<DataType> type = parseDataType(word);
  if (!type || type == U8 || type == F8E4M3 || type == F8E4M3Fnuz)
    badInput("the type is ", quote(word),
             "; it must be bf16, fp16, f32, i8, i32 or i64");
  return *type;
}

Lines::Lines(const JsonField &stored) {
  for (const JsonField &each : stored.elements(maxValues))
    lines.push_back(
        {each["file"].asString(), each["line"].asInteger(0, INT32_MAX)});
}

Line Lines::operator[](size_t at) const {
  return at < lines.size() ? lines[at] : Line();
}

void Lines::blame(size_t at, const std::function<void()> &body) const {
  try {
    body();
  } catch (const Error &error) {
    std::string_view message = error.what();
    auto isNamed = [&](const Line &line) {
      return message.starts_with(strCat(line.file, ':', line.number, ':'));
    };
    Line line = (*this)[at];
    if (isNamed(line) || std::ranges::any_of(lines, isNamed))
      badInput(message);
    badInput(line.file, ':', line.number, ": ", message);
  }
}

} // namespace recorded

namespace {

using Plain = double (*)(double, double, double);

int64_t whole(double x) { return static_cast<int64_t>(x); }

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// What each op on elements means. Kit/Formula.cpp builds them.
Plain plainFormOf(std::string_view op) {
#define OP(name, result)                                                       \
  {                                                                            \
    name, [](double a, double b, double c) -> double { return result; }        \
  }
  static const std::map<std::string_view, Plain> forms{
      OP("add", a + b),
      OP("sub", a - b),
      OP("mul", (a * b)),
      OP("div", a / b),
      OP("floordiv", std::floor(a / b)),
      OP("mod", a - b * std::floor(a / b)),
      OP("and", whole(a) & whole(b)),
      OP("or", whole(a) | whole(b)),
      OP("xor", whole(a) ^ whole(b)),
      OP("shl", std::ldexp(a, whole(b))),
      OP("shr", std::floor(std::ldexp(a, -whole(b)))),
      OP("eq", a == b),
      OP("lt", a < b),
      OP("le", a <= b),
      OP("min", std::fmin(a, b)),
      OP("max", std::fmax(a, b)),
      OP("not", a == 0),
      OP("neg", -a),
      OP("abs", std::abs(a)),
      OP("where", a != 0 ? b : c),
      OP("fma", std::fma(a, b, c)),
      OP("floor", std::floor(a)),
      OP("exp2", std::exp2(a)),
      OP("log2", std::log2(a)),
      OP("sqrt", std::sqrt(a)),
      OP("rsqrt", 1 / std::sqrt(a)),
      OP("tanh", std::tanh(a)),
      OP("sigmoid", logistic(a)),
      OP("gelu", a / 2 * std::erfc(-a / std::numbers::sqrt2))};
#undef OP
  auto form = forms.find(op);
  return form == forms.end() ? nullptr : form->second;
}

Formula readFormula(const std::string &text) {
  JsonField stored = JsonField::parse(text, "the recorded function");
  Formula formula{recorded::Block::read(stored),
                  recorded::Lines(stored["lines"])};
  if (formula.block.gives.size() != 1)
    stored["gives"].mustBe("one value");
  auto count = [&](const recorded::Ids &ids) {
    for (size_t id : ids)
      formula.valueCount = std::max(formula.valueCount, id + 1);
  };
  count(formula.block.takes);
  for (const recorded::Statement &each : formula.block.body) {
    count(each.out);
    formula.lines.blame(each.at, [&] {
      bool isLiteral =
          each.op == "int" || each.op == "float" || each.op == "bool";
      if (!isLiteral && each.op != "to" && !plainFormOf(each.op))
        badInput(quote(each.op), " cannot be in a function of elements");
      each.expect(isLiteral ? 0 : std::clamp<size_t>(each.in.size(), 1, 3), 1);
    });
  }
  return formula;
}

} // namespace

const Formula &Formula::of(const std::string &text) {
  static std::mutex mutex;
  static std::map<std::string, Formula> known;
  std::scoped_lock lock(mutex);
  auto found = known.find(text);
  return found != known.end()
             ? found->second
             : known.emplace(text, readFormula(text)).first->second;
}

void Formula::check(std::string_view parameter, const std::string &text,
                    const std::vector<std::string_view> &arguments) {
  if (text.empty())
    return;
  if (!text.starts_with('{'))
    badInput(parameter, " is ", quote(text),
             "; it must be a function that kernelgen.language has recorded");
  if (size_t count = of(text).block.takes.size(); count != arguments.size())
    badInput(parameter, " takes ", count,
             count == 1 ? " argument" : " arguments", "; here it must take (",
             commaList(arguments), ')');
}

double Formula::operator()(std::initializer_list<double> arguments) const {
  std::vector<double> values(valueCount);
  for (size_t i = 0; i < arguments.size(); ++i)
    values[block.takes[i]] = arguments.begin()[i];
  for (const recorded::Statement &each : block.body) {
    std::array<double, 3> x{};
    for (size_t i = 0; i < each.in.size(); ++i)
      x[i] = values[each.in[i]];
    double &result = values[each.out[0]];
    if (each.in.empty())
      result = each.number();
    else if (each.op != "to")
      result = plainFormOf(each.op)(x[0], x[1], x[2]);
    else if (isFloat(each.type()))
      result = roundTo(each.type(), static_cast<float>(x[0]));
    else
      result = std::trunc(x[0]);
  }
  return values[block.gives[0]];
}

Parameter &addRecording(Parameters &list, std::string name, std::string &field,
                        std::string help) {
  Parameter &added = list.word(std::move(name), field, {}, std::move(help));
  added.kind = Parameter::Kind::Text;
  return added.addedLater();
}

} // namespace kernelgen
