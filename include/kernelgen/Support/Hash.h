//===- Hash.h - SHA-256 -----------------------------------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_HASH_H
#define KERNELGEN_SUPPORT_HASH_H

#include <string>
#include <string_view>

namespace kernelgen {

/// The digest as 64 lower-case hexadecimal digits.
std::string sha256(std::string_view bytes);

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_HASH_H
