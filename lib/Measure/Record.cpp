//===- Record.cpp - Reports as JSON and CSV -------------------------------===//

#include "kernelgen/Measure/Record.h"

#include "kernelgen/Support/Error.h"

#include <csv.h>
#include <iomanip>
#include <nlohmann/json.hpp>

namespace kernelgen {
namespace {

using Json = nlohmann::ordered_json;

Json toJson(const FieldValue &value);

Json toJson(const Record &record) {
  Json object = Json::object();
  for (const Field &field : record)
    object[field.name] = toJson(field.value);
  return object;
}

Json toJson(const std::vector<Record> &records) {
  Json list = Json::array();
  for (const Record &record : records)
    list.push_back(toJson(record));
  return list;
}

Json toJson(std::monostate) { return nullptr; }
Json toJson(const auto &plain) { return plain; }

Json toJson(const FieldValue &value) {
  return std::visit([](const auto &held) { return toJson(held); }, value);
}

std::string toCell(const FieldValue &value) {
  const auto *text = std::get_if<std::string>(&value);
  if (!text)
    return std::holds_alternative<std::monostate>(value) ? ""
                                                         : toJson(value).dump();
  std::string inert =
      text->find_first_of("=+-@\t\r") == 0 ? '\'' + *text : *text;
  std::string cell(2 * inert.size() + 2, '\0');
  cell.resize(csv_write(cell.data(), cell.size(), inert.c_str(), inert.size()));
  return cell;
}

} // namespace

void printJson(std::ostream &stream, const Record &record) {
  stream << toJson(record).dump(2, ' ', false, Json::error_handler_t::replace)
         << '\n';
}

void printCsv(std::ostream &stream, std::span<const Record> rows) {
  auto printLine = [&](const Record &row, bool isHeader) {
    for (const Field &field : row)
      stream << toCell(isHeader ? field.name : field.value)
             << (&field == &row.back() ? '\n' : ',');
  };
  if (!rows.empty())
    printLine(rows.front(), true);
  for (const Record &row : rows)
    printLine(row, false);
}

std::string formatFixed(std::optional<double> value, int decimals,
                        std::string_view unit) {
  return value ? strCat(std::fixed, std::setprecision(decimals), *value, unit)
               : "-";
}

} // namespace kernelgen
