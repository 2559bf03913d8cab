//===- CsvFile.cpp - Reading CSV a row at a time --------------------------===//

#include "CsvFile.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <csv.h>
#include <fstream>
#include <utility>

namespace kernelgen {
namespace {

constexpr size_t chunkBytes = 1 << 16;
/// A mangled name can be long, but an unclosed quote must not take the file in.
constexpr size_t maxRowBytes = 1 << 20;

/// libcsv, with rows in place of its callbacks.
class Parser {
public:
  Parser(const std::string &source, char delimiter, int64_t rowsBefore = 0) {
    row.source = source;
    row.delimiter = delimiter;
    row.index = rowsBefore;
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_delim(&parser, delimiter);
  }
  Parser(const Parser &) = delete;
  Parser &operator=(const Parser &) = delete;
  ~Parser() { csv_free(&parser); }

  /// The rows that this text completes. Empty text ends the file.
  std::vector<CsvRow> feed(std::string_view text) {
    if (text.empty())
      csv_fini(&parser, endCell, endRow, this);
    else
      csv_parse(&parser, text.data(), text.size(), endCell, endRow, this);
    unfinishedBytes = done.empty() ? unfinishedBytes + text.size() : 0;
    return std::exchange(done, {});
  }

  void requireSound() {
    if (csv_error(&parser) == CSV_SUCCESS && unfinishedBytes <= maxRowBytes)
      return;
    ++row.index;
    row.reject("a quote is out of place or not closed, or the row is longer "
               "than ",
               maxRowBytes, " bytes");
  }

private:
  static void endCell(void *text, size_t size, void *self) {
    static_cast<Parser *>(self)->row.cells.emplace_back(
        std::string_view(static_cast<const char *>(text), size));
  }

  static void endRow(int ending, void *opaque) {
    auto &self = *static_cast<Parser *>(opaque);
    bool isRestOfCrLf =
        ending == '\n' && self.lastEnding == '\r' && self.row.cells.empty();
    self.lastEnding = ending;
    self.row.index += !isRestOfCrLf;
    if (!std::ranges::all_of(self.row.cells, &std::string::empty))
      self.done.push_back(self.row);
    self.row.cells.clear();
  }

  csv_parser parser{};
  CsvRow row;
  std::vector<CsvRow> done;
  size_t unfinishedBytes = 0;
  int lastEnding = 0;
};

std::string readChunk(std::istream &file, const std::string &source) {
  std::string chunk(chunkBytes, '\0');
  file.read(chunk.data(), chunk.size());
  if (file.bad() || (file.fail() && !file.eof()))
    badInput("cannot read ", source, ": ", std::strerror(errno));
  chunk.resize(file.gcount());
  return chunk;
}

/// The delimiter and the offset of the first line that makes a header. A
/// spreadsheet's delimiter depends on its language.
std::optional<std::pair<char, size_t>>
findHeader(std::string_view text,
           const std::function<bool(const CsvRow &)> &isHeader) {
  constexpr int maxLines = 32;
  size_t start = text.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  for (int count = 0; count < maxLines && start < text.size(); ++count) {
    size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    for (char delimiter : {',', ';', '\t'})
      if (std::ranges::any_of(
              Parser("", delimiter)
                  .feed(strCat(text.substr(start, end - start), '\n')),
              isHeader))
        return std::pair(delimiter, start);
    start = end + 1;
  }
  return std::nullopt;
}

} // namespace

bool CsvRow::isAmbiguous(size_t column) const {
  constexpr std::string_view digits = "0123456789";
  std::string_view text = (*this)[column];
  text.remove_prefix(text.starts_with('-'));
  size_t mark = text.find_first_not_of(digits);
  return mark >= 1 && mark <= 3 && mark + 4 == text.size() && text[0] != '0' &&
         text.find_last_not_of(digits) == mark &&
         (text[mark] == ',' || (text[mark] == '.' && delimiter != ','));
}

std::optional<long double> CsvRow::number(size_t column) const {
  if (isAmbiguous(column))
    return std::nullopt;
  std::string text((*this)[column]);
  if (delimiter != ',')
    std::ranges::replace(text, ',', '.');
  const char *end = text.data() + text.size();
  if (uint64_t whole = 0; !text.empty())
    if (auto [stop, error] = std::from_chars(text.data(), end, whole);
        error == std::errc() && stop == end)
      return whole;
  long double value = 0;
  auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || !std::isfinite(double(value)))
    return std::nullopt;
  return value;
}

long double CsvRow::precision(size_t column) const {
  std::string_view text = (*this)[column];
  size_t exponent = text.find_first_of("eE");
  if (exponent == text.npos)
    return 1;
  size_t mark = std::min(text.find_first_of(".,"), exponent - 1);
  long power = std::strtol(text.data() + exponent + 1, nullptr, 10);
  return std::pow(10.0L, power - static_cast<long>(exponent - mark - 1));
}

bool readCsv(const std::filesystem::path &path,
             const std::function<bool(const CsvRow &)> &isHeader,
             const std::function<void(const CsvRow &)> &visit) {
  std::string source = strCat('\'', path.string(), '\'');
  std::ifstream file(path, std::ios::binary);
  std::string chunk = readChunk(file, source);
  if (chunk.starts_with("\xFF\xFE") || chunk.starts_with("\xFE\xFF"))
    badInput(source, " is in UTF-16; save it as CSV in UTF-8");
  std::optional header = findHeader(chunk, isHeader);
  if (!header)
    return false;
  auto [delimiter, start] = *header;
  Parser parser(source, delimiter,
                std::count(chunk.begin(), chunk.begin() + start, '\n'));
  for (chunk.erase(0, start);; chunk = readChunk(file, source)) {
    for (const CsvRow &row : parser.feed(chunk))
      visit(row);
    parser.requireSound();
    if (chunk.empty())
      return true;
  }
}

} // namespace kernelgen
