//===- Helpers.h - What tests share -----------------------------*- C++ -*-===//

#ifndef KERNELGEN_TEST_HELPERS_HELPERS_H
#define KERNELGEN_TEST_HELPERS_HELPERS_H

#include "kernelgen/Runtime/Bundle.h"
#include "kernelgen/Support/File.h"

#include <functional>
#include <gmock/gmock.h>

namespace kernelgen {

/// Succeeds if `action` throws a BadInput error that holds each of the `parts`.
testing::AssertionResult isRefused(const std::function<void()> &action,
                                   const std::vector<std::string> &parts);

#define EXPECT_REFUSED(statement, ...)                                         \
  EXPECT_TRUE(isRefused([&] { statement; }, {__VA_ARGS__}))

/// A folder for one test's files.
class Scratch : public TemporaryFolder {
public:
  Scratch();

  std::filesystem::path operator/(const std::filesystem::path &name) const {
    return path() / name;
  }

  /// Writes a file, and any folders that it needs.
  std::filesystem::path write(const std::filesystem::path &name,
                              std::string_view contents) const;
};

/// Every file under `folder` by relative path; a folder has the contents "/".
std::map<std::string, std::string>
snapshot(const std::filesystem::path &folder);

/// A file of the project's, such as an example.
std::filesystem::path sourceFile(const std::filesystem::path &name);

/// A file under KERNELGEN_TEST_DATA, if that is set.
std::optional<std::filesystem::path>
sharedFile(const std::filesystem::path &name);

/// Replaces the first `from`, which must be there.
std::string replaced(std::string text, std::string_view from,
                     std::string_view to);

} // namespace kernelgen

#endif // KERNELGEN_TEST_HELPERS_HELPERS_H
