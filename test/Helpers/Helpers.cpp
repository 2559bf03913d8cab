//===- Helpers.cpp - What tests share -------------------------------------===//

#include "Helpers/Helpers.h"

#include "kernelgen/Support/Error.h"

namespace fs = std::filesystem;

namespace kernelgen {

testing::AssertionResult isRefused(const std::function<void()> &action,
                                   const std::vector<std::string> &parts) {
  try {
    action();
  } catch (const Error &error) {
    std::string_view message = error.what();
    if (error.kind() != ErrorKind::BadInput)
      return testing::AssertionFailure() << "not bad input: " << message;
    for (const std::string &part : parts)
      if (message.find(part) == std::string_view::npos)
        return testing::AssertionFailure()
               << "\"" << part << "\" is not in: " << message;
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it was accepted";
}

Scratch::Scratch()
    : TemporaryFolder(fs::temp_directory_path() / "kernel-gen-test-") {}

fs::path Scratch::write(const fs::path &name, std::string_view contents) const {
  fs::path file = path() / name;
  fs::create_directories(file.parent_path());
  writeFile(file, contents);
  return file;
}

std::map<std::string, std::string> snapshot(const fs::path &folder) {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry &entry :
       fs::recursive_directory_iterator(folder))
    files[entry.path().lexically_relative(folder)] =
        entry.is_directory() ? "/" : readFile(entry.path(), UINT32_MAX);
  return files;
}

fs::path sourceFile(const fs::path &name) {
  return KERNELGEN_SOURCE_DIR / name;
}

std::optional<fs::path> sharedFile(const fs::path &name) {
  const char *folder = std::getenv("KERNELGEN_TEST_DATA");
  return folder ? std::optional(folder / name) : std::nullopt;
}

std::string replaced(std::string text, std::string_view from,
                     std::string_view to) {
  size_t start = text.find(from);
  if (start == std::string::npos)
    internalError("'", from, "' is not in the text");
  return text.replace(start, from.size(), to);
}

} // namespace kernelgen
