//===- Sqlite.cpp - SQLite, with Errors -----------------------------------===//

#include "Sqlite.h"

#include "kernelgen/Support/Error.h"

#include <sqlite3.h>

namespace kernelgen {
namespace {

/// Writers hold the lock for milliseconds, but for a large merge.
constexpr int patienceMilliseconds = 60'000;

int bind(sqlite3_stmt *statement, int index, std::string_view text) {
  return sqlite3_bind_text(statement, index, text.empty() ? "" : text.data(),
                           text.size(), SQLITE_STATIC);
}

int bind(sqlite3_stmt *statement, int index, int64_t value) {
  return sqlite3_bind_int64(statement, index, value);
}

int bind(sqlite3_stmt *statement, int index, std::optional<double> value) {
  return value ? sqlite3_bind_double(statement, index, *value)
               : sqlite3_bind_null(statement, index);
}

} // namespace

std::string SqliteRow::text(int column) const {
  const unsigned char *text = sqlite3_column_text(statement, column);
  return text ? reinterpret_cast<const char *>(text) : "";
}

int64_t SqliteRow::integer(int column) const {
  return sqlite3_column_int64(statement, column);
}

std::optional<double> SqliteRow::number(int column) const {
  if (sqlite3_column_type(statement, column) == SQLITE_NULL)
    return std::nullopt;
  return sqlite3_column_double(statement, column);
}

Sqlite::Sqlite(const std::filesystem::path &path, bool create)
    : path(path), connection(nullptr, sqlite3_close) {
  // Even a reader may have to undo what a killed writer left. No absolute path
  // is taken for ":memory:" or a URI.
  sqlite3 *opened = nullptr;
  int status = sqlite3_open_v2(
      std::filesystem::absolute(path.empty() ? "." : path).c_str(), &opened,
      SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0), nullptr);
  connection.reset(opened);
  check(status);
  sqlite3_busy_timeout(opened, patienceMilliseconds);
}

void Sqlite::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
    return;
  bool isMachines =
      status == SQLITE_FULL || status == SQLITE_IOERR || status == SQLITE_BUSY;
  throw Error(isMachines ? ErrorKind::Internal : ErrorKind::BadInput,
              strCat("the tuning database '", path.string(),
                     "': ", sqlite3_errmsg(connection.get())));
}

void Sqlite::run(std::string_view sql, std::initializer_list<Value> values,
                 const std::function<void(const SqliteRow &)> &visit) {
  sqlite3_stmt *statement = nullptr;
  check(sqlite3_prepare_v2(connection.get(), sql.data(), sql.size(), &statement,
                           nullptr));
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt *)> owner(
      statement, sqlite3_finalize);
  int index = 0;
  for (const Value &value : values)
    check(std::visit([&](auto held) { return bind(statement, ++index, held); },
                     value));
  int status = 0;
  while ((status = sqlite3_step(statement)) == SQLITE_ROW)
    if (visit)
      visit(SqliteRow(statement));
  check(status);
}

int64_t Sqlite::integer(std::string_view sql) {
  int64_t value = 0;
  run(sql, {}, [&](const SqliteRow &row) { value = row.integer(0); });
  return value;
}

} // namespace kernelgen
