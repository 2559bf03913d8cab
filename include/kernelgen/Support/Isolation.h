//===- Isolation.h - Work that may crash or hang ----------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_ISOLATION_H
#define KERNELGEN_SUPPORT_ISOLATION_H

#include "kernelgen/Support/Error.h"

#include <functional>
#include <optional>

namespace kernelgen {

/// Says what the work does next, and how many seconds that may take.
using Announce = std::function<void(const std::string &step, double seconds)>;

struct Ending {
  /// The last that was announced.
  std::string step;
  /// What it threw; or an Internal error if it crashed or ran out of time.
  std::optional<Error> error;
};

/// Runs `work` for each index below `count`, each in a process of its own and
/// `parallel` at a time, and tells `ended` of each. It starts no more once
/// `mayStart` is false. A fork copies neither threads nor a GPU's driver, so
/// the caller must have started none.
void runIsolated(size_t count, size_t parallel,
                 const std::function<bool(size_t)> &mayStart,
                 const std::function<void(size_t, const Announce &)> &work,
                 const std::function<void(size_t, const Ending &)> &ended);

Ending runIsolated(const std::function<void(const Announce &)> &work);

/// Calls `ask` in another process, since this one must not start a driver.
std::string askIsolated(const std::function<std::string()> &ask);

size_t usableCores();

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_ISOLATION_H
