//===- Text.cpp - Text for messages and reports ---------------------------===//

#include "kernelgen/Support/Text.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>

namespace kernelgen {
namespace {

bool looksNumeric(std::string_view cell) {
  return cell.find_first_not_of("0123456789.,+-e%") == std::string_view::npos;
}

} // namespace

std::string printable(std::string_view text, size_t maxLength) {
  constexpr std::string_view hexDigits = "0123456789abcdef";
  std::string result;
  for (unsigned char c : text.substr(0, maxLength)) {
    if (c < ' ' || c == 0x7f)
      result += {'\\', 'x', hexDigits[c >> 4], hexDigits[c & 15]};
    else
      result += static_cast<char>(c);
  }
  return text.size() > maxLength ? result + "..." : result;
}

std::string quote(std::string_view text) {
  return strCat('\'', printable(text, 100), '\'');
}

std::string formatShape(std::span<const int64_t> shape) {
  return strCat('[', commaList(shape), ']');
}

Table::Table(std::vector<std::string> headings) {
  rows.push_back(std::move(headings));
}

void Table::addRow(std::vector<std::string> cells) {
  if (cells.size() != rows.front().size())
    internalError("a row of ", cells.size(), " cells in a table of ",
                  rows.front().size(), " columns");
  rows.push_back(std::move(cells));
}

std::ostream &operator<<(std::ostream &stream, const Table &table) {
  std::vector<std::string> lines(table.rows.size());
  for (size_t column = 0; column < table.rows.front().size(); ++column) {
    size_t width = 0;
    bool numeric = true;
    for (size_t row = 0; row < lines.size(); ++row) {
      width = std::max(width, table.rows[row][column].size());
      numeric &= row == 0 || looksNumeric(table.rows[row][column]);
    }
    for (size_t row = 0; row < lines.size(); ++row) {
      const std::string &cell = table.rows[row][column];
      std::string padding(width - cell.size(), ' ');
      lines[row] += numeric ? padding + cell : cell + padding;
      lines[row] += "  ";
    }
  }
  for (const std::string &line : lines)
    stream << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  return stream;
}

} // namespace kernelgen
