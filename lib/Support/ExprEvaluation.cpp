//===- ExprEvaluation.cpp - Values and bounds of expressions --------------===//

#include "ExprNode.h"

#include "kernelgen/Support/Error.h"

#include <vector>

namespace kernelgen {
namespace {

using Node = Expr::Node;
/// Holds the result of any one operation on 64-bit operands.
using Wide = __int128;

constexpr Interval anyValue{INT64_MIN, INT64_MAX};

bool isDivision(ExprOp op) {
  return op == ExprOp::Divide || op == ExprOp::Remainder ||
         op == ExprOp::CeilDiv;
}

Wide applyExactly(ExprOp op, int64_t a, int64_t b) {
  switch (op) {
  case ExprOp::Or:
    return a != 0 || b != 0;
  case ExprOp::And:
    return a != 0 && b != 0;
  case ExprOp::Equal:
    return a == b;
  case ExprOp::NotEqual:
    return a != b;
  case ExprOp::LessEqual:
    return a <= b;
  case ExprOp::Less:
    return a < b;
  case ExprOp::GreaterEqual:
    return a >= b;
  case ExprOp::Greater:
    return a > b;
  case ExprOp::Add:
    return Wide{a} + b;
  case ExprOp::Subtract:
    return Wide{a} - b;
  case ExprOp::Multiply:
    return Wide{a} * b;
  case ExprOp::Divide:
    return Wide{a} / b;
  case ExprOp::Remainder:
    return Wide{a} % b;
  case ExprOp::Min:
    return std::min(a, b);
  case ExprOp::Max:
    return std::max(a, b);
  case ExprOp::CeilDiv:
    return Wide{a} / b + (Wide{a} % b != 0 && (a < 0) == (b < 0));
  case ExprOp::Constant:
  case ExprOp::Name:
    break;
  }
  internalError("an operand of an expression was applied as an operator");
}

template <typename Named>
const Named &lookUp(std::span<const Named> sizes, const std::string &name) {
  auto found = std::ranges::find(sizes, std::string_view(name), &Named::name);
  if (found == sizes.end())
    badInput("the size '", name, "' is not known");
  return *found;
}

int64_t valueOf(const Node &node, std::span<const NamedSize> sizes) {
  if (node.op == ExprOp::Constant)
    return node.value;
  if (node.op == ExprOp::Name)
    return lookUp(sizes, node.name).value;
  int64_t a = valueOf(*node.left, sizes);
  if (node.op == (a == 0 ? ExprOp::And : ExprOp::Or))
    return a != 0;
  int64_t b = valueOf(*node.right, sizes);
  if (std::optional<int64_t> value = applyOp(node.op, a, b))
    return *value;
  badInput("'", printNode(node), "' ",
           b == 0 ? "divides by zero" : "overflows 64 bits",
           ": its operands are ", a, " and ", b);
}

/// Bounds an operation that is monotonic in each operand.
Interval boundByCorners(ExprOp op, Interval a, Interval b) {
  auto at = [op](int64_t x, int64_t y) {
    return static_cast<int64_t>(
        std::clamp<Wide>(applyExactly(op, x, y), INT64_MIN, INT64_MAX));
  };
  auto [low, high] = std::minmax({at(a.low, b.low), at(a.low, b.high),
                                  at(a.high, b.low), at(a.high, b.high)});
  return {low, high};
}

bool holdsZero(Interval range) { return range.low <= 0 && range.high >= 0; }

Interval truthOf(Interval range) {
  return {!holdsZero(range), range.low != 0 || range.high != 0};
}

Interval boundsOf(const Node &node, std::span<const NamedInterval> ranges) {
  if (node.op == ExprOp::Constant)
    return {node.value, node.value};
  if (node.op == ExprOp::Name)
    return lookUp(ranges, node.name).range;
  Interval a = boundsOf(*node.left, ranges);
  Interval b = boundsOf(*node.right, ranges);
  if (isDivision(node.op) && holdsZero(b))
    return anyValue;
  if (a.low == a.high && b.low == b.high)
    return boundByCorners(node.op, a, b);

  switch (node.op) {
  case ExprOp::Or:
  case ExprOp::And:
    return boundByCorners(node.op, truthOf(a), truthOf(b));
  case ExprOp::Equal:
  case ExprOp::NotEqual:
    if (a.low <= b.high && b.low <= a.high)
      return {0, 1};
    return boundByCorners(node.op, a, b);
  case ExprOp::Remainder:
    if (a.low < 0 || b.low < 0)
      return anyValue;
    return {0, std::min(a.high, b.high - 1)};
  default:
    return boundByCorners(node.op, a, b);
  }
}

} // namespace

std::optional<int64_t> applyOp(ExprOp op, int64_t a, int64_t b) {
  if (isDivision(op) && b == 0)
    return std::nullopt;
  Wide value = applyExactly(op, a, b);
  if (value < INT64_MIN || value > INT64_MAX)
    return std::nullopt;
  return static_cast<int64_t>(value);
}

int64_t Expr::evaluate(std::span<const NamedSize> sizes) const {
  return valueOf(*node, sizes);
}

int64_t Expr::evaluate(const Sizes &sizes) const {
  std::vector<NamedSize> list;
  for (const auto &[name, value] : sizes)
    list.push_back({name, value});
  return valueOf(*node, list);
}

Interval Expr::bounds(std::span<const NamedInterval> ranges) const {
  return boundsOf(*node, ranges);
}

} // namespace kernelgen
