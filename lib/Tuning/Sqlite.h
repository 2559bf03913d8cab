//===- Sqlite.h - SQLite, with Errors ---------------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_TUNING_SQLITE_H
#define KERNELGEN_LIB_TUNING_SQLITE_H

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace kernelgen {

class SqliteRow {
public:
  explicit SqliteRow(sqlite3_stmt *statement) : statement(statement) {}

  std::string text(int column) const;
  int64_t integer(int column) const;
  std::optional<double> number(int column) const;

private:
  sqlite3_stmt *statement;
};

/// Closing it rolls back any open transaction.
class Sqlite {
public:
  using Value = std::variant<std::string_view, int64_t, std::optional<double>>;

  Sqlite(const std::filesystem::path &path, bool create);

  /// Values are bound to the statement's parameters, and never become SQL.
  void run(std::string_view sql, std::initializer_list<Value> values = {},
           const std::function<void(const SqliteRow &)> &visit = {});

  int64_t integer(std::string_view sql);

private:
  void check(int status) const;

  std::filesystem::path path;
  std::unique_ptr<sqlite3, int (*)(sqlite3 *)> connection;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_TUNING_SQLITE_H
