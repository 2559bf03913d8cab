//===- ExprParser.cpp - Reading expressions -------------------------------===//

#include "ExprNode.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <charconv>

namespace kernelgen {
namespace {

using Node = Expr::Node;

bool isDigit(char c) { return c >= '0' && c <= '9'; }

bool isWordCharacter(char c) {
  return isDigit(c) || c == '_' || (c >= 'a' && c <= 'z') ||
         (c >= 'A' && c <= 'Z');
}

class Parser {
public:
  explicit Parser(std::string_view text) : text(text), rest(text) {}

  Node::Ptr parseWhole() {
    Node::Ptr node = parseNested();
    skipSpace();
    if (!rest.empty())
      fail("expected an operator");
    return node;
  }

private:
  Node::Ptr parseNested() {
    checkDepth(++nesting);
    Node::Ptr node = parseBinary(1);
    --nesting;
    return node;
  }

  Node::Ptr parseBinary(int precedence) {
    if (precedence == ExprSyntax::primary)
      return parsePrimary();
    Node::Ptr node = parseBinary(precedence + 1);
    while (std::optional<ExprOp> op = acceptOperator(precedence))
      node = combine(*op, node, parseBinary(precedence + 1));
    return node;
  }

  Node::Ptr parsePrimary() {
    if (accept("(")) {
      Node::Ptr node = parseNested();
      expect(")");
      return node;
    }
    std::string_view word(rest.begin(),
                          std::ranges::find_if_not(rest, isWordCharacter));
    if (!isIdentifier(word))
      return parseNumber();
    rest.remove_prefix(word.size());
    if (accept("("))
      return parseCall(word);
    return std::make_shared<Node>(
        Node{.op = ExprOp::Name, .name = std::string(word)});
  }

  Node::Ptr parseNumber() {
    int64_t value = 0;
    auto [end, error] =
        std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (error == std::errc::result_out_of_range)
      fail("the number does not fit in 64 bits");
    if (error != std::errc())
      fail("expected a number, a name or '('");
    rest.remove_prefix(end - rest.data());
    return std::make_shared<Node>(Node{.value = value});
  }

  Node::Ptr parseCall(std::string_view function) {
    const auto *syntax =
        std::ranges::find(exprSyntax, function, &ExprSyntax::spelling);
    if (syntax == exprSyntax.end())
      fail(strCat(quote(function), " is not min, max or ceildiv"));
    Node::Ptr first = parseNested();
    expect(",");
    Node::Ptr second = parseNested();
    expect(")");
    return combine(syntax->op, first, second);
  }

  Node::Ptr combine(ExprOp op, const Node::Ptr &left, const Node::Ptr &right) {
    Node::Ptr node = Node::binary(op, left, right);
    checkDepth(node->depth);
    return node;
  }

  std::optional<ExprOp> acceptOperator(int precedence) {
    for (const ExprSyntax &syntax : exprSyntax)
      if (syntax.precedence == precedence && accept(syntax.spelling))
        return syntax.op;
    return std::nullopt;
  }

  void skipSpace() {
    rest.remove_prefix(
        std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
  }

  bool accept(std::string_view token) {
    skipSpace();
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token))
      fail(strCat("expected '", token, "'"));
  }

  void checkDepth(int depth) const {
    if (depth > Expr::maxDepth)
      fail(strCat("nested more than ", Expr::maxDepth, " deep"));
  }

  [[noreturn]] void fail(const std::string &reason) const {
    badInput("in the expression ", quote(text), " at column ",
             text.size() - rest.size() + 1, ": ", reason);
  }

  std::string_view text;
  std::string_view rest;
  int nesting = 0;
};

} // namespace

bool isIdentifier(std::string_view text) {
  return !text.empty() && !isDigit(text.front()) &&
         std::ranges::all_of(text, isWordCharacter);
}

Expr Expr::parse(std::string_view text) {
  if (text.size() > maxLength)
    badInput("the expression ", quote(text), " has ", text.size(),
             " characters; at most ", maxLength, " are allowed");
  return Expr(Parser(text).parseWhole());
}

} // namespace kernelgen
