//===- TensorFile.h - Safetensors files -------------------------*- C++ -*-===//

#ifndef KERNELGEN_RUNTIME_TENSORFILE_H
#define KERNELGEN_RUNTIME_TENSORFILE_H

#include "kernelgen/Support/DataType.h"
#include "kernelgen/Support/File.h"

#include <map>
#include <vector>

namespace kernelgen {

/// A row-major tensor whose bytes live elsewhere, at any alignment.
struct StoredTensor {
  /// As the file spells it: "BF16", "F8_E4M3". Not all are a DataType.
  std::string dtype;
  std::vector<int64_t> shape;
  std::span<const std::byte> data;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

/// The `dtype` of a type: "BF16".
std::string storedName(DataType type);

/// A safetensors file, mapped so that only what is used is read.
class TensorFile {
public:
  /// Checks the whole header against the size of the file.
  explicit TensorFile(const std::filesystem::path &path);

  /// The data lives as long as this object.
  const StoredTensors &tensors() const { return contents; }

  /// Throws if the tensor is absent, naming those that are there.
  const StoredTensor &at(std::string_view name) const;

private:
  std::string source;
  MappedFile file;
  StoredTensors contents;
};

/// Replaces the file whole or not at all; `tensors` may point into the old one.
void writeTensorFile(const std::filesystem::path &path,
                     const StoredTensors &tensors);

} // namespace kernelgen

#endif // KERNELGEN_RUNTIME_TENSORFILE_H
