//===- Rocprof.h - What differs between rocprof's versions ------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MEASURE_ROCPROF_H
#define KERNELGEN_LIB_MEASURE_ROCPROF_H

#include "CsvFile.h"

#include <span>

namespace kernelgen {

/// Where a file keeps each thing. Which of them it has says what a row is: a
/// kernel's totals, one dispatch, or one counter of a dispatch.
struct ProfileColumns {
  using Column = std::optional<size_t>;

  size_t name = 0;
  Column calls, totalTime, meanTime;
  Column start, end, duration;
  Column process, dispatch, counterName, counterValue;
  /// Counters that have a column each.
  std::vector<std::pair<std::string, size_t>> counters;
};

class Rocprof {
public:
  virtual ~Rocprof() = default;

  virtual int64_t version() const = 0;
  virtual std::string program() const = 0;

  /// What stands between any `-i FILE` and the application, so that results go
  /// under the current folder.
  virtual std::vector<std::string> arguments() const = 0;

  /// Nothing, unless this version writes such a header.
  virtual std::optional<ProfileColumns>
  columnsOf(const CsvRow &header) const = 0;
};

/// The newest first.
std::span<const Rocprof *const> allRocprofs();

} // namespace kernelgen

#endif // KERNELGEN_LIB_MEASURE_ROCPROF_H
