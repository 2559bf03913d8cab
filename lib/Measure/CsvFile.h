//===- CsvFile.h - Reading CSV a row at a time ------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MEASURE_CSVFILE_H
#define KERNELGEN_LIB_MEASURE_CSVFILE_H

#include "kernelgen/Support/Error.h"

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

namespace kernelgen {

/// One row, which knows its place for messages.
class CsvRow {
public:
  /// A spreadsheet drops empty cells from the end of a row.
  std::string_view operator[](size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : "";
  }

  /// A finite number, unless the cell is empty, holds something else or is
  /// ambiguous. It is wide enough for every 64-bit timestamp.
  std::optional<long double> number(size_t column) const;

  /// Whether its one mark could stand before decimals or between thousands, as
  /// in 41,000. Where the delimiter is a comma, only a point is a decimal mark.
  bool isAmbiguous(size_t column) const;

  /// The worth of a number's last digit: 1e10 for 8.81933E+15.
  long double precision(size_t column) const;

  template <typename... Parts>
  [[noreturn]] void reject(const Parts &...parts) const {
    badInput(source, ", row ", index, ": ", parts...);
  }

  std::string source;
  /// From 1.
  int64_t index = 0;
  std::vector<std::string> cells;
  /// A comma, a semicolon or a tab.
  char delimiter = ',';
};

/// Visits each row from the header on. Empty rows are skipped, as are any
/// titles before the first that `isHeader` accepts. Returns whether there was
/// one.
bool readCsv(const std::filesystem::path &path,
             const std::function<bool(const CsvRow &)> &isHeader,
             const std::function<void(const CsvRow &)> &visit);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MEASURE_CSVFILE_H
