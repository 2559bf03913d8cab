//===- DriverLibrary.cpp - A vendor's library, opened late ----------------===//

#include "DriverLibrary.h"

#include <dlfcn.h>
#include <unistd.h>

namespace kernelgen {

DriverLibrary::DriverLibrary(const std::vector<std::string> &files,
                             std::string_view requirement)
    : requirement(requirement) {
  std::string reason;
  for (int mode : {RTLD_NOLOAD, 0}) {
    for (const std::string &candidate : files) {
      handle = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL | mode);
      file = candidate;
      if (handle)
        return;
      // Why a file that is there would not load says more than that one is not.
      if (const char *error = dlerror();
          error && mode == 0 &&
          (reason.empty() || access(file.c_str(), F_OK) == 0))
        reason = error;
    }
  }
  internalError(requirement, " is needed (", reason, ")");
}

void *DriverLibrary::find(const char *symbol) const {
  void *address = dlsym(handle, symbol);
  if (!address)
    internalError(requirement, " is needed (", file, " lacks ", symbol, ")");
  return address;
}

std::string DriverLibrary::explain(int status) const {
  const char *name = nameOf(status);
  return strCat(name ? name : "an unknown error", " (", status, ")");
}

} // namespace kernelgen
