//===- Record.h - Reports as JSON and CSV -----------------------*- C++ -*-===//

#ifndef KERNELGEN_MEASURE_RECORD_H
#define KERNELGEN_MEASURE_RECORD_H

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace kernelgen {

struct Field;
/// Named values, in the order in which they are printed.
using Record = std::vector<Field>;

/// An absent value is null in JSON, and an empty cell in CSV.
using FieldValue =
    std::variant<std::monostate, bool, int64_t, double, std::string, Record,
                 std::vector<Record>, std::vector<std::string>>;

struct Field {
  std::string name;
  FieldValue value;
};

template <typename Value>
FieldValue orAbsent(const std::optional<Value> &value) {
  return value ? FieldValue(*value) : FieldValue();
}

void printJson(std::ostream &stream, const Record &record);

/// The rows are flat, and have the same fields. Text that a spreadsheet would
/// take for a formula gets an apostrophe before it.
void printCsv(std::ostream &stream, std::span<const Record> rows);

/// For a table: so many decimals, or "-".
std::string formatFixed(std::optional<double> value, int decimals,
                        std::string_view unit = "");

} // namespace kernelgen

#endif // KERNELGEN_MEASURE_RECORD_H
