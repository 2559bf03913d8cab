//===- Expr.h - Integer expressions over run-time sizes ---------*- C++ -*-===//
//
// Predicates, grids, shapes and scalar arguments are written in one small
// language: 64-bit integers, names, parentheses, + - * / %, the comparisons,
// && and ||, and the functions min, max and ceildiv.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_SUPPORT_EXPR_H
#define KERNELGEN_SUPPORT_EXPR_H

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>

namespace kernelgen {

/// The greatest stride of a tensor, in elements, that kernels and calls may
/// have.
inline constexpr int64_t maxStride = int64_t{1} << 40;

using Sizes = std::map<std::string, int64_t, std::less<>>;

/// Sizes in the caller's storage, for calls that must not allocate.
struct NamedSize {
  std::string_view name;
  int64_t value = 0;
};

/// The integers from `low` to `high`, both included.
struct Interval {
  int64_t low = 0;
  int64_t high = 0;
};

struct NamedInterval {
  std::string_view name;
  Interval range;
};

/// Letters, digits and underscores, not starting with a digit.
bool isIdentifier(std::string_view text);

/// An immutable value that is cheap to copy.
class Expr {
public:
  /// What `parse` accepts at most: characters, and levels of nesting.
  static constexpr size_t maxLength = 1024;
  static constexpr int maxDepth = 64;

  Expr(int64_t value = 0);
  static Expr named(std::string name);

  /// Throws on bad syntax.
  static Expr parse(std::string_view text);
  /// Text that `parse` reads back, with no needless parentheses.
  std::string str() const;

  /// Throws on an unknown name, overflow or a division by zero.
  int64_t evaluate(const Sizes &sizes) const;
  int64_t evaluate(std::span<const NamedSize> sizes) const;

  /// Holds every value that `evaluate` can give for sizes within `ranges`.
  Interval bounds(std::span<const NamedInterval> ranges) const;

  /// With those values in place of their names, and constants folded.
  Expr given(const Sizes &values) const;

  std::optional<int64_t> asConstant() const;
  std::optional<std::string> asName() const;
  std::set<std::string> names() const;

  /// These fold constants, and drop a factor of 1 or a term of 0.
  friend Expr operator+(const Expr &a, const Expr &b);
  friend Expr operator-(const Expr &a, const Expr &b);
  friend Expr operator*(const Expr &a, const Expr &b);
  friend Expr operator/(const Expr &a, const Expr &b);
  friend Expr operator%(const Expr &a, const Expr &b);
  friend Expr operator<(const Expr &a, const Expr &b);
  friend Expr operator<=(const Expr &a, const Expr &b);
  friend Expr operator>(const Expr &a, const Expr &b);
  friend Expr operator>=(const Expr &a, const Expr &b);
  friend Expr operator&&(const Expr &a, const Expr &b);
  friend Expr operator||(const Expr &a, const Expr &b);
  /// Not `==` and `!=`, which C++ expects to compare the expressions.
  friend Expr isEqual(const Expr &a, const Expr &b);
  friend Expr min(const Expr &a, const Expr &b);
  friend Expr max(const Expr &a, const Expr &b);
  friend Expr ceilDiv(const Expr &a, const Expr &b);

  struct Node;

private:
  explicit Expr(std::shared_ptr<const Node> node) : node(std::move(node)) {}

  std::shared_ptr<const Node> node;
};

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_EXPR_H
