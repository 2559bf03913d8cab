//===- File.h - Reading and writing whole files -----------------*- C++ -*-===//
//
// A file that cannot be read or written is bad input, and the message names it.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_SUPPORT_FILE_H
#define KERNELGEN_SUPPORT_FILE_H

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kernelgen {

inline std::span<const std::byte> asBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// Reads a file or a pipe, and refuses one longer than `maxBytes`.
std::string readFile(const std::filesystem::path &path, uint64_t maxBytes);

/// Writes the pieces in order. The file is replaced whole or not at all.
void writeFile(const std::filesystem::path &path,
               std::span<const std::span<const std::byte>> pieces);
void writeFile(const std::filesystem::path &path, std::string_view contents);

/// Refuses early, before long work, a path that `writeFile` could not write.
void checkFileDestination(const std::filesystem::path &path);

/// A regular file mapped for reading. Copies share the mapping.
class MappedFile {
public:
  explicit MappedFile(const std::filesystem::path &path);

  std::span<const std::byte> bytes() const { return {mapping.get(), size}; }

private:
  std::shared_ptr<std::byte> mapping;
  size_t size = 0;
};

/// A new folder that is removed, with its contents, when this goes.
class TemporaryFolder {
public:
  /// The folder's path is `prefix` and six random characters.
  explicit TemporaryFolder(const std::filesystem::path &prefix);
  TemporaryFolder(const TemporaryFolder &) = delete;
  TemporaryFolder &operator=(const TemporaryFolder &) = delete;
  ~TemporaryFolder();

  const std::filesystem::path &path() const { return folder; }

private:
  std::filesystem::path folder;
};

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_FILE_H
