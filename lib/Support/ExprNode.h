//===- ExprNode.h - The tree behind an Expr ---------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_SUPPORT_EXPRNODE_H
#define KERNELGEN_LIB_SUPPORT_EXPRNODE_H

#include "kernelgen/Support/Expr.h"

#include <algorithm>
#include <array>

namespace kernelgen {

enum class ExprOp : uint8_t {
  Constant,
  Name,
  Or,
  And,
  Equal,
  NotEqual,
  LessEqual,
  Less,
  GreaterEqual,
  Greater,
  Add,
  Subtract,
  Multiply,
  Divide,
  Remainder,
  Min,
  Max,
  CeilDiv
};

struct Expr::Node {
  using Ptr = std::shared_ptr<const Node>;

  ExprOp op = ExprOp::Constant;
  int64_t value = 0;
  std::string name;
  Ptr left, right;
  int depth = 1;

  static Ptr binary(ExprOp op, Ptr left, Ptr right);
};

struct ExprSyntax {
  /// The precedence of operands and function calls, which bind tightest.
  static constexpr int primary = 7;

  ExprOp op;
  std::string_view spelling;
  int precedence;
};

/// Precedence is C's. A spelling comes before any that is a prefix of it.
inline constexpr std::array<ExprSyntax, 16> exprSyntax{{
    {ExprOp::Or, "||", 1},
    {ExprOp::And, "&&", 2},
    {ExprOp::Equal, "==", 3},
    {ExprOp::NotEqual, "!=", 3},
    {ExprOp::LessEqual, "<=", 4},
    {ExprOp::Less, "<", 4},
    {ExprOp::GreaterEqual, ">=", 4},
    {ExprOp::Greater, ">", 4},
    {ExprOp::Add, "+", 5},
    {ExprOp::Subtract, "-", 5},
    {ExprOp::Multiply, "*", 6},
    {ExprOp::Divide, "/", 6},
    {ExprOp::Remainder, "%", 6},
    {ExprOp::Min, "min", ExprSyntax::primary},
    {ExprOp::Max, "max", ExprSyntax::primary},
    {ExprOp::CeilDiv, "ceildiv", ExprSyntax::primary},
}};

/// Gives nothing on overflow or a division by zero.
std::optional<int64_t> applyOp(ExprOp op, int64_t a, int64_t b);

std::string printNode(const Expr::Node &node);

} // namespace kernelgen

#endif // KERNELGEN_LIB_SUPPORT_EXPRNODE_H
