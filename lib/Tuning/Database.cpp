//===- Database.cpp - Where tuning's results are kept ---------------------===//

#include "kernelgen/Tuning/Database.h"

#include "Sqlite.h"
#include "kernelgen/Support/Error.h"

namespace kernelgen {
namespace {

/// "kgtn", in the file's header.
constexpr int64_t applicationId = 0x6b67746e;
constexpr int64_t schemaVersion = 1;

// `merit` decides between two results for one size and candidate.
constexpr std::string_view schema = R"(
  CREATE TABLE results (
    target TEXT NOT NULL,
    units INTEGER NOT NULL,
    problem TEXT NOT NULL,
    compiler TEXT NOT NULL,
    size INTEGER NOT NULL,
    schedule TEXT NOT NULL,
    exp2 TEXT NOT NULL,
    basis TEXT NOT NULL,
    standing TEXT NOT NULL,
    seconds REAL,
    note TEXT NOT NULL,
    least_size INTEGER NOT NULL,
    merit INTEGER AS (CASE
      WHEN standing = 'wrong' THEN 6
      WHEN basis = 'measured' THEN
        CASE standing WHEN 'final' THEN 5 WHEN 'tried' THEN 4 ELSE 3 END
      ELSE CASE standing WHEN 'final' THEN 2 WHEN 'failed' THEN 1 ELSE 0 END
    END),
    PRIMARY KEY (target, units, problem, compiler, size, schedule, exp2)
  ) WITHOUT ROWID)";

constexpr std::string_view upsert = R"(
  INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
  ON CONFLICT DO UPDATE SET basis = excluded.basis,
    standing = excluded.standing, seconds = excluded.seconds,
    note = excluded.note, least_size = excluded.least_size
  WHERE excluded.merit > merit
    OR excluded.merit = merit AND
      (excluded.seconds, excluded.least_size) < (seconds, least_size))";

constexpr std::string_view whereKey =
    " WHERE target = ? AND units = ? AND problem = ? AND compiler = ?";
constexpr std::string_view inOrder =
    " ORDER BY target, units, problem, compiler, size, schedule, exp2";

/// Whether it has its table: a new file, or an empty one, has nothing.
bool checkSchema(Sqlite &sqlite, const std::filesystem::path &path) {
  if (sqlite.integer("SELECT count(*) FROM sqlite_schema") == 0)
    return false;
  if (sqlite.integer("PRAGMA application_id") != applicationId)
    badInput('\'', path.string(),
             "' is a database, but not one of kernel-gen's");
  if (int64_t version = sqlite.integer("PRAGMA user_version");
      version != schemaVersion)
    badInput("the tuning database '", path.string(), "' has version ", version,
             "; this kernel-gen knows only version ", schemaVersion);
  return true;
}

Sqlite beginWriting(const std::filesystem::path &path) {
  Sqlite sqlite(path, /*create=*/true);
  sqlite.run("BEGIN IMMEDIATE");
  if (!checkSchema(sqlite, path)) {
    sqlite.run(schema);
    sqlite.run(strCat("PRAGMA application_id = ", applicationId));
    sqlite.run(strCat("PRAGMA user_version = ", schemaVersion));
  }
  return sqlite;
}

void select(const std::filesystem::path &path, std::string_view sql,
            std::initializer_list<Sqlite::Value> values,
            const std::function<void(const SqliteRow &)> &visit) {
  Sqlite sqlite(path, /*create=*/false);
  if (checkSchema(sqlite, path))
    sqlite.run(sql, values, visit);
}

TuningKey keyOf(const SqliteRow &row) {
  return {row.text(0), row.integer(1), row.text(2), row.text(3)};
}

TuningResult resultOf(const SqliteRow &row, const std::filesystem::path &path) {
  int64_t size = row.integer(4);
  std::optional<Basis> basis = basisNames.parse(row.text(7));
  std::optional<Standing> standing = standingNames.parse(row.text(8));
  std::optional<double> seconds = row.number(9);
  bool needsTime = standing == Standing::Tried || standing == Standing::Final;
  if (size < 1 || size > INT32_MAX || !basis || !standing ||
      (needsTime && !(seconds > 0)))
    badInput("the tuning database '", path.string(), "' has a result for size ",
             size, " whose size, basis, standing or time is not valid");
  return {size,           {row.text(5), row.text(6)},
          *basis,         *standing,
          seconds,        row.text(10),
          row.integer(11)};
}

} // namespace

TuningKey::TuningKey(std::string_view target, int64_t units,
                     std::string problem, std::string compiler)
    : arch(target.substr(0, target.find(':'))), units(units),
      problem(std::move(problem)), compiler(std::move(compiler)) {}

std::string Candidate::name() const {
  std::string tiles = schedule.empty() ? "default" : schedule;
  return exp2 == "auto" ? tiles : strCat(tiles, " with exp2 ", exp2);
}

void TuningDatabase::add(const ResultsByKey &results) const {
  Sqlite sqlite = beginWriting(file);
  for (const auto &[key, rows] : results)
    for (const TuningResult &row : rows)
      sqlite.run(upsert, {key.arch, key.units, key.problem, key.compiler,
                          row.size, row.candidate.schedule, row.candidate.exp2,
                          basisNames.nameOf(row.basis),
                          standingNames.nameOf(row.standing), row.seconds,
                          row.note, row.leastSize});
  sqlite.run("COMMIT");
}

void TuningDatabase::forget(const TuningKey &key,
                            std::span<const int64_t> sizes) const {
  Sqlite sqlite = beginWriting(file);
  for (int64_t size : sizes)
    sqlite.run(strCat("DELETE FROM results", whereKey, " AND size = ?"),
               {key.arch, key.units, key.problem, key.compiler, size});
  sqlite.run("COMMIT");
}

TuningResults TuningDatabase::read(const TuningKey &key) const {
  TuningResults results;
  select(file, strCat("SELECT * FROM results", whereKey, inOrder),
         {key.arch, key.units, key.problem, key.compiler},
         [&](const SqliteRow &row) { results.push_back(resultOf(row, file)); });
  return results;
}

ResultsByKey TuningDatabase::readAll() const {
  ResultsByKey results;
  select(file, strCat("SELECT * FROM results", inOrder), {},
         [&](const SqliteRow &row) {
           results[keyOf(row)].push_back(resultOf(row, file));
         });
  return results;
}

std::vector<TuningKey> TuningDatabase::keys() const {
  std::vector<TuningKey> found;
  select(file, "SELECT DISTINCT target, units, problem, compiler FROM results",
         {}, [&](const SqliteRow &row) { found.push_back(keyOf(row)); });
  return found;
}

} // namespace kernelgen
