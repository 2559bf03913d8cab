//===- Formula.cpp - Recorded arithmetic, on the builder ------------------===//

#include "kernelgen/Kit/Formula.h"

#include "kernelgen/Kit/Activation.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <set>

using namespace mlir;

namespace kernelgen {
namespace {

enum Takes : uint8_t { Conditions = 1, Integers = 2, Halves = 4, Singles = 8 };
constexpr uint8_t floats = Halves | Singles, numbers = Integers | floats;

Takes kindOf(Type type) {
  if (isa<FloatType>(type))
    return type.isF32() ? Singles : Halves;
  return type.isInteger(1) ? Conditions : Integers;
}

struct Call {
  KernelBuilder &k;
  Val a, b, c;
  bool isFloat, notNegative;

  template <typename Op, typename... Operands>
  Val make(Operands... operands) const {
    return {k.ops(), k.ops().createOrFold<Op>(operands.value()...)};
  }

  /// Python's, which round down. A divisor of 0 gives anything.
  std::pair<Val, Val> divide() const {
    if (notNegative)
      return {a / b, a % b};
    Val quotient = make<arith::DivSIOp>(a, b), rest = a - quotient * b;
    Val isAbove = ((rest == 0) ^ 1) & ((rest ^ b) < 0);
    return {select(isAbove, quotient - 1, quotient),
            select(isAbove, rest + b, rest)};
  }
};

struct Recipe {
  size_t operands;
  uint8_t takes;
  /// For messages.
  std::string_view spelling;
  Val (*build)(const Call &);
};

const Recipe &recipeOf(const std::string &op) {
#define OP(name, operands, takes, spelling, result)                            \
  {                                                                            \
    name, {                                                                    \
      operands, takes, spelling, [](const Call &x) -> Val { return result; }   \
    }                                                                          \
  }
  static const std::map<std::string_view, Recipe> recipes{
      OP("add", 2, numbers, "+", x.a + x.b),
      OP("sub", 2, numbers, "-", x.a - x.b),
      OP("mul", 2, numbers, "*", x.a * x.b),
      OP("div", 2, floats, "/", x.a / x.b),
      OP("floordiv", 2, Integers, "//", x.divide().first),
      OP("mod", 2, Integers, "%", x.divide().second),
      OP("and", 2, Conditions | Integers, "&", x.a & x.b),
      OP("or", 2, Conditions | Integers, "|", x.a | x.b),
      OP("xor", 2, Conditions | Integers, "^", x.a ^ x.b),
      OP("shl", 2, Integers, "<<", x.a << x.b),
      OP("shr", 2, Integers, ">>", x.make<arith::ShRSIOp>(x.a, x.b)),
      OP("eq", 2, Conditions | numbers, "==", x.a == x.b),
      OP("lt", 2, numbers, "a comparison", x.a < x.b),
      OP("le", 2, numbers, "a comparison", x.a <= x.b),
      OP("min", 2, numbers, "min", min(x.a, x.b)),
      OP("max", 2, numbers, "max", max(x.a, x.b)),
      OP("not", 1, Conditions, "logic", x.a ^ 1),
      OP("neg", 1, numbers, "-",
         x.isFloat ? x.make<arith::NegFOp>(x.a) : 0 - x.a),
      OP("abs", 1, numbers, "abs", x.isFloat ? x.a.abs() : max(x.a, 0 - x.a)),
      OP("where", 3, Conditions | numbers, "where", select(x.a, x.b, x.c)),
      OP("fma", 3, floats, "fma", fma(x.a, x.b, x.c)),
      OP("floor", 1, Singles, "floor", x.make<math::FloorOp>(x.a)),
      OP("exp2", 1, Singles, "an exponential", x.a.flushingExp2()),
      OP("log2", 1, Singles, "a logarithm", x.a.log2()),
      OP("sqrt", 1, Singles, "sqrt", x.make<math::SqrtOp>(x.a)),
      OP("rsqrt", 1, Singles, "rsqrt", x.a.rsqrt()),
      OP("tanh", 1, Singles, "tanh", x.a.tanh()),
      OP("sigmoid", 1, Singles, "sigmoid", sigmoid(x.a)),
      OP("gelu", 1, Singles, "gelu", activate(Activation::Gelu, x.a, 1.0))};
#undef OP
  auto recipe = recipes.find(op);
  if (recipe == recipes.end())
    badInput("this release does not know the recording's ", quote(op));
  return recipe->second;
}

std::string_view describe(uint8_t takes) {
  if (takes == Singles)
    return "f32";
  if (takes == Conditions)
    return "conditions, such as x != 0";
  if (takes & Singles)
    return takes & Integers ? "numbers" : "floats";
  return takes & Conditions ? "integers or conditions" : "integers";
}

Val convert(KernelBuilder &k, const recorded::Statement &statement,
            const Element &from) {
  DataType type = statement.type();
  Type wanted = kg::toElementType(k.ops().getContext(), type);
  Type own = from.type(k);
  if (from.literal && (isa<FloatType>(wanted) || own.isInteger()))
    return from.typed(k, wanted);
  Val val = from.typed(k);
  if (own == wanted)
    return val;
  if (statement.op == "bits") {
    if (own.getIntOrFloatBitWidth() != wanted.getIntOrFloatBitWidth())
      badInput(spell(own), " and ", spell(wanted), " differ in width");
    return val.bitsAs(type);
  }
  // True would otherwise be -1.0, and the 16-bit floats have no direct way.
  if (own.isInteger(1))
    val = val.to(DataType::I32);
  if (kindOf(own) == Halves || kindOf(wanted) == Halves)
    val = val.to(DataType::F32);
  return val.to(type);
}

} // namespace

std::optional<Element>
Element::ofLiteral(KernelBuilder &k, const recorded::Statement &statement) {
  if (statement.op == "bool")
    return k.constant(DataType::I32, statement.integer()) > 0;
  if (statement.op == "int")
    return ofInteger(statement.integer());
  if (statement.op != "float")
    return std::nullopt;
  Element element(statement.number());
  element.literal = statement.number();
  return element;
}

Element Element::ofInteger(int64_t number) {
  Element element(number);
  element.literal = number;
  return element;
}

Type Element::type(KernelBuilder &k) const {
  if (!literal)
    return kg::elementOf(val.value().getType());
  return std::holds_alternative<double>(*literal) ? Type(k.ops().getF32Type())
                                                  : k.ops().getI32Type();
}

Val Element::typed(KernelBuilder &k, Type type) const {
  if (!literal)
    return val;
  if (const auto *number = std::get_if<double>(&*literal);
      number && !isa<FloatType>(type))
    badInput("the float ", *number, " meets ", spell(type),
             "; convert that with to()");
  if (const auto *number = std::get_if<int64_t>(&*literal);
      number && type.isInteger() &&
      !llvm::isIntN(type.getIntOrFloatBitWidth(), *number))
    badInput(*number, " does not fit ", spell(type),
             "; convert that with to()");
  return {k.ops(), val.as(k.ops(), type)};
}

std::string spell(Type element) {
  std::optional<DataType> type = kg::toDataType(element);
  return type ? std::string(nameOf(*type)) : "a condition";
}

void locateAt(KernelBuilder &k, const recorded::Line &line) {
  k.ops().setLoc(NameLoc::get(
      k.op().getSymNameAttr(),
      FileLineColLoc::get(k.ops().getContext(), line.file, line.number, 0)));
}

Val compute(KernelBuilder &k, const recorded::Statement &statement,
            ArrayRef<Element> operands, bool notNegative) {
  if (statement.op == "to" || statement.op == "bits") {
    statement.expect(1, 1);
    return convert(k, statement, operands[0]);
  }
  const Recipe &recipe = recipeOf(statement.op);
  statement.expect(recipe.operands, 1);
  Vals vals;
  if (statement.op == "where") {
    if (Type type = operands[0].type(k); !type.isInteger(1))
      badInput("the condition is ", spell(type), "; compare it, as in x != 0");
    vals.push_back(operands.consume_front().val);
  }
  // Literals follow the others, and among literals a float leads.
  Type type = std::ranges::max(operands, {}, [&](const Element &each) {
                return each.literal ? each.type(k).isF32() : 2;
              }).type(k);
  if (llvm::all_of(operands, [](auto &each) { return each.literal; }) &&
      !(recipe.takes & kindOf(type)) && (recipe.takes & Singles))
    type = k.ops().getF32Type();
  if (!(recipe.takes & kindOf(type)))
    badInput(recipe.spelling, " takes ", describe(recipe.takes), ", not ",
             spell(type),
             recipe.takes == Conditions ? "" : "; convert it with to()");
  for (const Element &each : operands)
    vals.push_back(each.typed(k, type));
  // Ops that the builder has no operator for need operands of one type.
  if (statement.op == "floordiv" || statement.op == "mod" ||
      statement.op == "shr") {
    Val zero = (vals[0] | vals[1]) & 0;
    if (zero.isTile())
      for (Val &val : vals)
        val = val.broadcast(zero.layout());
  }
  vals.resize(3);
  return recipe.build(
      {k, vals[0], vals[1], vals[2], isa<FloatType>(type), notNegative});
}

Val apply(KernelBuilder &k, const std::string &formula, const Vals &arguments,
          const Layout &layout, bool isCondition) {
  const Formula &steps = Formula::of(formula);
  Location outer = k.ops().getLoc();
  std::vector<Element> values(steps.valueCount);
  for (auto [id, argument] : llvm::zip(steps.block.takes, arguments))
    values[id] = argument;
  size_t last = 0;
  for (const recorded::Statement &each : steps.block.body)
    steps.lines.blame(last = each.at, [&] {
      locateAt(k, steps.lines[each.at]);
      SmallVector<Element> operands;
      std::set<Point> shapes;
      for (size_t id : each.in)
        if (Val val = operands.emplace_back(values[id]).val; val.isTile())
          shapes.insert(val.layout().shape());
      for (Element &operand : operands)
        if (shapes.size() > 1 && operand.val.isTile())
          operand = operand.val.broadcast(layout);
      std::optional<Element> literal = Element::ofLiteral(k, each);
      values[each.out[0]] = literal ? *literal : compute(k, each, operands);
    });

  Val result;
  steps.lines.blame(last, [&] {
    Type wanted =
        isCondition ? Type(k.ops().getI1Type()) : k.ops().getF32Type();
    const Element &given = values[steps.block.gives[0]];
    if (given.type(k) != wanted && (isCondition || !given.literal))
      badInput("the function gives ", spell(given.type(k)), "; it must give ",
               spell(wanted));
    result = given.typed(k, wanted).broadcast(layout);
  });
  k.ops().setLoc(outer);
  return result;
}

} // namespace kernelgen
