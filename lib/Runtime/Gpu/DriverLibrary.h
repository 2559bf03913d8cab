//===- DriverLibrary.h - A vendor's library, opened late --------*- C++ -*-===//

#ifndef KERNELGEN_LIB_RUNTIME_GPU_DRIVERLIBRARY_H
#define KERNELGEN_LIB_RUNTIME_GPU_DRIVERLIBRARY_H

#include "kernelgen/Support/Error.h"

#include <string>
#include <string_view>
#include <vector>

namespace kernelgen {

/// It is never closed: a driver leaves threads and exit handlers behind.
class DriverLibrary {
public:
  /// Takes any of `files` that the process has loaded, as streams and memory
  /// belong to one copy of a driver; else the first that loads. `requirement`
  /// tells a user what to install.
  DriverLibrary(const std::vector<std::string> &files,
                std::string_view requirement);
  DriverLibrary(const DriverLibrary &) = delete;
  DriverLibrary &operator=(const DriverLibrary &) = delete;
  virtual ~DriverLibrary() = default;

  /// Throws if the library lacks the symbol.
  void *find(const char *symbol) const;

  /// "CUDA_ERROR_INVALID_VALUE (1)".
  std::string explain(int status) const;

private:
  /// May be null.
  virtual const char *nameOf(int status) const = 0;

  void *handle = nullptr;
  std::string file;
  std::string_view requirement;
};

/// A function of a driver that returns a status, 0 for success.
template <typename... Parameters>
class DriverFunction {
public:
  DriverFunction(const DriverLibrary &library, const char *name)
      : library(library), name(name),
        function(reinterpret_cast<int (*)(Parameters...)>(library.find(name))) {
  }

  /// For a destructor, or a caller that has more to say of a failure.
  int attempt(Parameters... arguments) const { return function(arguments...); }

  void operator()(Parameters... arguments) const {
    if (int status = function(arguments...))
      internalError(failure(status));
  }

  std::string failure(int status) const {
    return strCat(name, " failed with ", library.explain(status));
  }

private:
  const DriverLibrary &library;
  const char *name;
  int (*function)(Parameters...);
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_RUNTIME_GPU_DRIVERLIBRARY_H
