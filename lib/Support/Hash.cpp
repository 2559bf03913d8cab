//===- Hash.cpp - SHA-256 -------------------------------------------------===//

#include "kernelgen/Support/Hash.h"

#include "kernelgen/Support/Error.h"

#include <array>
#include <iomanip>
#include <openssl/evp.h>

namespace kernelgen {

std::string sha256(std::string_view bytes) {
  std::array<unsigned char, 32> digest{};
  if (!EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr,
                  EVP_sha256(), nullptr))
    internalError("OpenSSL could not compute a SHA-256 digest");
  std::ostringstream text;
  for (unsigned byte : digest)
    text << std::hex << std::setfill('0') << std::setw(2) << byte;
  return text.str();
}

} // namespace kernelgen
