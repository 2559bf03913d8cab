//===- Toolchain.h - Builds code objects for tests --------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_UNIT_CODEOBJECT_TOOLCHAIN_H
#define KERNELGEN_TEST_UNIT_CODEOBJECT_TOOLCHAIN_H

#include "kernelgen/Support/Error.h"

#include <string>
#include <string_view>

namespace kernelgen::test {

/// Both return the bytes of a linked code object.
std::string assemble(std::string_view arch, std::string_view source);
std::string compileCpp(std::string_view arch, std::string_view source,
                       std::string_view level = "-O2");

/// The message of the Error of that kind that `function` throws, or else a
/// description of what happened.
template <typename Function>
std::string messageOf(ErrorKind kind, Function function) {
  try {
    function();
  } catch (const Error &error) {
    return error.kind() == kind ? error.what() : "(another kind of error)";
  }
  return "(no error)";
}

} // namespace kernelgen::test

#endif // KERNELGEN_TEST_UNIT_CODEOBJECT_TOOLCHAIN_H
