//===- Text.h - Text for messages and reports -------------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_TEXT_H
#define KERNELGEN_SUPPORT_TEXT_H

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace kernelgen {

/// Escapes control characters and cuts the text after `maxLength` bytes.
std::string printable(std::string_view text, size_t maxLength);

/// A user's text in single quotes, safe to print whatever it holds.
std::string quote(std::string_view text);

/// "a, b, c", of each item or of what `project` makes of it.
template <typename Range, typename Projection = std::identity>
std::string commaList(const Range &items, Projection project = {}) {
  std::ostringstream stream;
  std::string_view separator;
  for (const auto &item : items) {
    stream << separator << std::invoke(project, item);
    separator = ", ";
  }
  return stream.str();
}

inline bool startsWithAny(std::string_view text,
                          std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
    return text.starts_with(prefix);
  });
}

/// "[2, 3]".
std::string formatShape(std::span<const int64_t> shape);

/// Rows of cells, printed in columns under their headings.
class Table {
public:
  explicit Table(std::vector<std::string> headings);

  /// Takes one cell for each heading.
  void addRow(std::vector<std::string> cells);

  /// Columns that hold only numbers are aligned to the right.
  friend std::ostream &operator<<(std::ostream &stream, const Table &table);

private:
  std::vector<std::vector<std::string>> rows;
};

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_TEXT_H
