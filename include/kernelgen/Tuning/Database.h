//===- Database.h - Where tuning's results are kept -------------*- C++ -*-===//

#ifndef KERNELGEN_TUNING_DATABASE_H
#define KERNELGEN_TUNING_DATABASE_H

#include "kernelgen/Support/Names.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace kernelgen {

/// What a result holds for.
struct TuningKey {
  /// Drops the features of a target id, which do not change what is fastest.
  TuningKey(std::string_view target, int64_t units, std::string problem,
            std::string compiler);

  std::string arch;
  int64_t units;
  /// As a manifest has them.
  std::string problem, compiler;

  auto operator<=>(const TuningKey &) const = default;
};

/// A way to build a problem. The default is what a build does unaided.
struct Candidate {
  /// As `--schedule` takes it; or empty.
  std::string schedule;
  std::string exp2 = "auto";

  bool isDefault() const { return *this == Candidate(); }
  std::string name() const;

  auto operator<=>(const Candidate &) const = default;
};

enum class Basis { Estimated, Measured };
inline constexpr EnumNames<Basis, 2> basisNames{{"estimated", "measured"}};

enum class Standing {
  /// It has a time, but has not been checked.
  Tried,
  /// The default once the whole search at its size is done, or a candidate that
  /// beat it and then passed the checks.
  Final,
  /// It did not build, or it crashed or hung.
  Failed,
  Wrong
};
inline constexpr EnumNames<Standing, 4> standingNames{
    {"tried", "final", "failed", "wrong"}};

struct TuningResult {
  int64_t size = 0;
  Candidate candidate;
  Basis basis = Basis::Estimated;
  Standing standing = Standing::Tried;
  /// Positive if it is Tried or Final, and else absent.
  std::optional<double> seconds;
  /// Why it has no time.
  std::string note;
  /// Of a measured winner: the least size at which it was no slower than the
  /// default. Otherwise 0.
  int64_t leastSize = 0;
};

/// In the order of their sizes.
using TuningResults = std::vector<TuningResult>;
using ResultsByKey = std::map<TuningKey, TuningResults>;

/// A SQLite file that many processes may share. Each call opens it anew and is
/// one transaction, so it is safe to fork and to be killed.
class TuningDatabase {
public:
  explicit TuningDatabase(std::filesystem::path path) : file(std::move(path)) {}

  const std::filesystem::path &path() const { return file; }

  /// Creates the file if need be. Of two results for one size and candidate, a
  /// wrong one stays; else the measured, the further checked, and the faster.
  void add(const ResultsByKey &results) const;
  void forget(const TuningKey &key, std::span<const int64_t> sizes) const;

  /// These refuse a file that is missing.
  TuningResults read(const TuningKey &key) const;
  ResultsByKey readAll() const;
  std::vector<TuningKey> keys() const;

private:
  std::filesystem::path file;
};

} // namespace kernelgen

#endif // KERNELGEN_TUNING_DATABASE_H
