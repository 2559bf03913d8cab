//===- DriverLibrary.cpp - A vendor's library, opened late ----------------===//

#include "DriverLibrary.h"

#include <dlfcn.h>

namespace kernelgen {

DriverLibrary::DriverLibrary(std::initializer_list<const char *> files,
                             std::string_view requirement)
    : requirement(requirement) {
  std::string reason;
  for (int mode : {RTLD_NOLOAD, 0}) {
    for (const char *candidate : files) {
      handle = dlopen(candidate, RTLD_NOW | RTLD_LOCAL | mode);
      file = candidate;
      if (handle)
        return;
      if (const char *error = dlerror(); error && mode == 0 && reason.empty())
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
