//===- File.cpp - Reading and writing whole files -------------------------===//

#include "kernelgen/Support/File.h"

#include "kernelgen/Support/Error.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace kernelgen {
namespace {

using Stream = std::unique_ptr<std::FILE, int (*)(std::FILE *)>;

[[noreturn]] void failWithErrno(std::string_view action, const fs::path &path) {
  badInput("cannot ", action, " '", path.string(),
           "': ", std::generic_category().message(errno));
}

Stream openForReading(const fs::path &path) {
  Stream stream(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!stream)
    failWithErrno("read", path);
  return stream;
}

/// Opens a new file that has the mode of `model`, if that exists, before it has
/// any contents.
std::FILE *createLike(const fs::path &path, const fs::path &model) {
  struct stat old{};
  bool replaces = stat(model.c_str(), &old) == 0;
  unlink(path.c_str());
  int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  replaces ? 0600 : 0666);
  if (file < 0)
    return nullptr;
  if (replaces) {
    // Only root may give a file away. The rights of a group that we cannot keep
    // must not pass to ours.
    if (fchown(file, old.st_uid, old.st_gid) != 0 &&
        fchown(file, -1, old.st_gid) != 0)
      old.st_mode &= ~S_IRWXG | (old.st_mode & S_IRWXO) << 3;
    // A file system without modes has none to lose.
    fchmod(file, old.st_mode & ACCESSPERMS);
  }
  return fdopen(file, "wb");
}

/// Closes the file, and leaves the cause of a failure in errno.
bool writePieces(std::FILE *file,
                 std::span<const std::span<const std::byte>> pieces) {
  Stream stream(file, std::fclose);
  if (!stream)
    return false;
  for (std::span<const std::byte> piece : pieces)
    if (!piece.empty() &&
        std::fwrite(piece.data(), piece.size(), 1, stream.get()) != 1)
      return false;
  return std::fclose(stream.release()) == 0;
}

} // namespace

std::string readFile(const fs::path &path, uint64_t maxBytes) {
  Stream stream = openForReading(path);
  std::string contents;
  std::array<char, 1 << 16> buffer{};
  while (size_t count =
             std::fread(buffer.data(), 1, buffer.size(), stream.get())) {
    if (contents.size() + count > maxBytes)
      badInput("'", path.string(), "' is too large: at most ", maxBytes,
               " bytes are allowed");
    contents.append(buffer.data(), count);
  }
  if (std::ferror(stream.get()))
    failWithErrno("read", path);
  return contents;
}

void writeFile(const fs::path &path,
               std::span<const std::span<const std::byte>> pieces) {
  // A rename would replace a link or a device, not write through it.
  std::error_code error;
  if (fs::is_other(path, error)) {
    if (!writePieces(std::fopen(path.c_str(), "wbe"), pieces))
      failWithErrno("write", path);
    return;
  }
  fs::path target = fs::exists(path, error) ? fs::canonical(path) : path;
  fs::path partial =
      target.parent_path() / strCat(".kernel-gen-", gettid(), ".partial");
  if (writePieces(createLike(partial, target), pieces) &&
      std::rename(partial.c_str(), target.c_str()) == 0)
    return;
  int cause = errno;
  fs::remove(partial, error);
  errno = cause;
  failWithErrno("write", path);
}

void writeFile(const fs::path &path, std::string_view contents) {
  writeFile(path, std::array{asBytes(contents)});
}

void checkFileDestination(const fs::path &path) {
  std::error_code error;
  if (path.empty() || fs::is_directory(path, error))
    badInput("cannot write '", path.string(), "': it must name a file");
  fs::path written =
      fs::is_other(path, error) ? path : path.parent_path() / ".";
  if (access(written.c_str(), W_OK) != 0)
    failWithErrno("write", path);
}

MappedFile::MappedFile(const fs::path &path) {
  std::error_code error;
  size = fs::file_size(path, error);
  if (error)
    badInput("cannot read '", path.string(), "': ",
             error == std::errc::not_supported ? "it is not a regular file"
                                               : error.message());
  Stream stream = openForReading(path);
  if (size == 0)
    return;
  void *start =
      mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(stream.get()), 0);
  if (start == MAP_FAILED)
    failWithErrno("map", path);
  mapping.reset(static_cast<std::byte *>(start),
                [length = size](std::byte *bytes) { munmap(bytes, length); });
}

TemporaryFolder::TemporaryFolder(const fs::path &prefix) {
  std::string name = prefix.string() + "XXXXXX";
  if (!mkdtemp(name.data()))
    failWithErrno("write in", prefix.parent_path());
  folder = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

} // namespace kernelgen
