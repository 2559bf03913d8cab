//===- Expr.cpp - Building and printing expressions -----------------------===//

#include "ExprNode.h"

#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

using Node = Expr::Node;

bool isLeaf(const Node &node) { return !node.left; }

/// Whether the value is always 0 or 1.
bool isCondition(const Node &node) {
  return node.op >= ExprOp::Or && node.op <= ExprOp::Greater;
}

const ExprSyntax &syntaxOf(const Node &node) {
  return *std::ranges::find(exprSyntax, node.op, &ExprSyntax::op);
}

std::string printOperand(const Node &node, int leastPrecedence) {
  if (isLeaf(node) || syntaxOf(node).precedence >= leastPrecedence)
    return printNode(node);
  return strCat('(', printNode(node), ')');
}

void collectNames(const Node &node, std::set<std::string> &names) {
  if (node.op == ExprOp::Name)
    names.insert(node.name);
  if (isLeaf(node))
    return;
  collectNames(*node.left, names);
  collectNames(*node.right, names);
}

Node::Ptr constant(int64_t value) {
  return std::make_shared<Node>(Node{.value = value});
}

/// What cannot be folded stays, so that only `evaluate` ever throws.
Node::Ptr fold(ExprOp op, const Node::Ptr &a, const Node::Ptr &b) {
  if (a->op == ExprOp::Constant && b->op == ExprOp::Constant)
    if (std::optional<int64_t> value = applyOp(op, a->value, b->value))
      return constant(*value);
  return Node::binary(op, a, b);
}

} // namespace

Node::Ptr Node::binary(ExprOp op, Ptr left, Ptr right) {
  int depth = 1 + std::max(left->depth, right->depth);
  return std::make_shared<Node>(Node{.op = op,
                                     .left = std::move(left),
                                     .right = std::move(right),
                                     .depth = depth});
}

std::string printNode(const Node &node) {
  if (isLeaf(node))
    return node.op == ExprOp::Name ? node.name : std::to_string(node.value);
  const ExprSyntax &syntax = syntaxOf(node);
  if (syntax.precedence == ExprSyntax::primary)
    return strCat(syntax.spelling, '(', printNode(*node.left), ", ",
                  printNode(*node.right), ')');
  return strCat(printOperand(*node.left, syntax.precedence), ' ',
                syntax.spelling, ' ',
                printOperand(*node.right, syntax.precedence + 1));
}

Expr::Expr(int64_t value) : node(constant(value)) {}

Expr Expr::named(std::string name) {
  return Expr(std::make_shared<Node>(
      Node{.op = ExprOp::Name, .name = std::move(name)}));
}

std::string Expr::str() const { return printNode(*node); }

Expr Expr::given(const Sizes &values) const {
  if (!isLeaf(*node))
    return Expr(fold(node->op, Expr(node->left).given(values).node,
                     Expr(node->right).given(values).node));
  auto value = values.find(node->name);
  return value == values.end() ? *this : Expr(value->second);
}

std::optional<int64_t> Expr::asConstant() const {
  if (node->op != ExprOp::Constant)
    return std::nullopt;
  return node->value;
}

std::optional<std::string> Expr::asName() const {
  if (node->op != ExprOp::Name)
    return std::nullopt;
  return node->name;
}

std::set<std::string> Expr::names() const {
  std::set<std::string> names;
  collectNames(*node, names);
  return names;
}

Expr operator+(const Expr &a, const Expr &b) {
  if (a.asConstant() == 0)
    return b;
  return b.asConstant() == 0 ? a : Expr(fold(ExprOp::Add, a.node, b.node));
}

Expr operator-(const Expr &a, const Expr &b) {
  return b.asConstant() == 0 ? a : Expr(fold(ExprOp::Subtract, a.node, b.node));
}

Expr operator*(const Expr &a, const Expr &b) {
  if (a.asConstant() == 1)
    return b;
  return b.asConstant() == 1 ? a : Expr(fold(ExprOp::Multiply, a.node, b.node));
}

Expr operator/(const Expr &a, const Expr &b) {
  return b.asConstant() == 1 ? a : Expr(fold(ExprOp::Divide, a.node, b.node));
}

Expr operator<=(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::LessEqual, a.node, b.node));
}

Expr operator%(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::Remainder, a.node, b.node));
}

Expr operator<(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::Less, a.node, b.node));
}

Expr operator>(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::Greater, a.node, b.node));
}

Expr operator>=(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::GreaterEqual, a.node, b.node));
}

Expr operator||(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::Or, a.node, b.node));
}

Expr isEqual(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::Equal, a.node, b.node));
}

Expr operator&&(const Expr &a, const Expr &b) {
  if (a.asConstant() == 1 && isCondition(*b.node))
    return b;
  if (b.asConstant() == 1 && isCondition(*a.node))
    return a;
  return Expr(fold(ExprOp::And, a.node, b.node));
}

Expr min(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::Min, a.node, b.node));
}

Expr max(const Expr &a, const Expr &b) {
  return Expr(fold(ExprOp::Max, a.node, b.node));
}

Expr ceilDiv(const Expr &a, const Expr &b) {
  return b.asConstant() == 1 ? a : Expr(fold(ExprOp::CeilDiv, a.node, b.node));
}

} // namespace kernelgen
