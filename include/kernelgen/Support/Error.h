//===- Error.h - Failures that reach the user -------------------*- C++ -*-===//
//
// Code outside MLIR reports failure by throwing Error. LLVM is built without
// exceptions, so none may be thrown through its frames: passes emit
// diagnostics, and the driver turns those into an Error.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_SUPPORT_ERROR_H
#define KERNELGEN_SUPPORT_ERROR_H

#include <sstream>
#include <stdexcept>
#include <string>

namespace kernelgen {

/// The values are the exit statuses of the command line.
enum class ErrorKind { CheckFailed = 1, BadInput = 2, Internal = 3 };

class Error : public std::runtime_error {
public:
  Error(ErrorKind kind, const std::string &message)
      : std::runtime_error(message), errorKind(kind) {}

  ErrorKind kind() const { return errorKind; }

private:
  ErrorKind errorKind;
};

/// Streams the parts into one string.
template <typename... Parts>
std::string strCat(const Parts &...parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <typename... Parts>
[[noreturn]] void failCheck(const Parts &...parts) {
  throw Error(ErrorKind::CheckFailed, strCat(parts...));
}

template <typename... Parts>
[[noreturn]] void badInput(const Parts &...parts) {
  throw Error(ErrorKind::BadInput, strCat(parts...));
}

template <typename... Parts>
[[noreturn]] void internalError(const Parts &...parts) {
  throw Error(ErrorKind::Internal, strCat(parts...));
}

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_ERROR_H
