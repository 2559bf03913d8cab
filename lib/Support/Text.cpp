//===- Text.cpp - Text for messages and reports ---------------------------===//

#include "kernelgen/Support/Text.h"

#include "kernelgen/Support/Error.h"

#include <algorithm>
#include <set>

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

namespace {

constexpr size_t maxTableWidth = 100, gap = 2;
/// Text that is wrapped any narrower is hard to read.
constexpr size_t leastWrappedWidth = 16;
constexpr size_t mostKeys = 3;

using Rows = std::vector<std::vector<std::string>>;

struct Column {
  /// `least` is as narrow as wrapping can make it.
  size_t index = 0, width = 0, least = 0;
  bool isNumeric = true;
};

/// Removes the words that fit that width, or one word that is wider.
std::string_view takeLine(std::string_view &text, size_t width) {
  size_t end = text.size() <= width ? text.size() : text.rfind(' ', width);
  // An indent is no place to break.
  if (size_t start = text.find_first_not_of(' ');
      end == text.npos || end < start)
    end = text.find(' ', start);
  std::string_view line = text.substr(0, end);
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

Column columnOf(const Rows &rows, size_t index) {
  Column column{index};
  for (const std::vector<std::string> &row : rows) {
    std::string_view cell = row[index];
    column.width = std::max(column.width, cell.size());
    column.isNumeric &= &row == &rows.front() || looksNumeric(row[index]);
    size_t width = &row == &rows.front() ? 1 : leastWrappedWidth;
    while (!cell.empty())
      column.least = std::max(column.least, takeLine(cell, width).size());
  }
  return column;
}

/// How many leading columns it takes to tell the rows apart.
size_t countKeys(const Rows &rows) {
  size_t most = std::min(mostKeys, rows.front().size());
  for (size_t keys = 1; keys < most; ++keys) {
    std::set<std::string> names;
    for (const std::vector<std::string> &row : rows)
      names.insert(commaList(std::span(row).first(keys)));
    if (names.size() == rows.size())
      return keys;
  }
  return most;
}

size_t widthOf(const std::vector<Column> &band, size_t Column::*each) {
  size_t total = 0;
  for (const Column &column : band)
    total += column.*each + gap;
  return total - gap;
}

void printBand(std::ostream &stream, const Rows &rows,
               std::vector<Column> band) {
  while (widthOf(band, &Column::width) >
         std::max(maxTableWidth, widthOf(band, &Column::least)))
    --std::ranges::max_element(band, {}, [](const Column &column) {
        return column.width > column.least ? column.width : 0;
      })->width;
  for (const std::vector<std::string> &row : rows) {
    std::vector<std::string_view> rest(row.begin(), row.end());
    for (bool hasMore = true; hasMore;) {
      hasMore = false;
      std::string line;
      for (const Column &column : band) {
        std::string text(takeLine(rest[column.index], column.width));
        std::string padding(column.width - std::min(text.size(), column.width),
                            ' ');
        line += column.isNumeric ? padding + text : text + padding;
        line.append(gap, ' ');
        hasMore |= !rest[column.index].empty();
      }
      stream << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
    }
  }
}

} // namespace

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
  std::vector<Column> columns;
  columns.reserve(table.rows.front().size());
  for (size_t index = 0; index < table.rows.front().size(); ++index)
    columns.push_back(columnOf(table.rows, index));
  size_t keys = countKeys(table.rows);
  // Columns that wrapping cannot fit in go on below, after the keys again.
  std::vector<Column> band;
  for (const Column &column : columns) {
    if (band.size() > keys &&
        widthOf(band, &Column::least) + gap + column.least > maxTableWidth) {
      printBand(stream, table.rows, band);
      stream << '\n';
      band.resize(keys);
    }
    band.push_back(column);
  }
  printBand(stream, table.rows, band);
  return stream;
}

} // namespace kernelgen
