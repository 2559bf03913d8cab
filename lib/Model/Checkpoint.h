//===- Checkpoint.h - A checkpoint's tensors against its config -*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_CHECKPOINT_H
#define KERNELGEN_LIB_MODEL_CHECKPOINT_H

#include "ConfigFile.h"
#include "kernelgen/Operation/Format.h"

#include <set>

namespace kernelgen {

/// The names, types and shapes of a folder's tensors. No data is read.
class Checkpoint {
public:
  /// Of a tensor that only an index lists, just the name is known.
  explicit Checkpoint(const std::filesystem::path &folder);

  bool isEmpty() const { return tensors.empty(); }

  /// Whether any layer or expert has such a module.
  bool has(std::span<const std::string> names) const;

  /// Refuses a module, known by any of `names`, that is not such a matrix; or
  /// that is absent though other layers or experts have theirs.
  void checkMatrix(std::span<const std::string> names, int64_t rows,
                   int64_t cols, Format format);
  /// Likewise for one tensor that holds a matrix of each expert.
  void checkStack(std::span<const std::string> names, int64_t experts,
                  int64_t rows, int64_t cols, Format format);
  /// Refuses a module whose `weight` has another shape. Returns whether it is
  /// there.
  bool checkShape(std::span<const std::string> names,
                  const std::vector<int64_t> &shape) const;
  /// Likewise, and it must be there if the checkpoint has any norm.
  void checkNorm(std::span<const std::string> names, int64_t width) const;
  /// Refuses a checkpoint that has no such module.
  void require(std::span<const std::string> names) const;
  /// Refuses any tensor under those names, since the config says `why`.
  void checkAbsent(std::span<const std::string> names,
                   std::string_view why) const;

  /// The modules that were not found, with N for their numbers.
  const std::set<std::string> &unchecked() const { return unseen; }
  /// The files that end before their tensors do.
  const std::set<std::string> &cutShort() const { return partial; }

private:
  struct Tensor {
    std::string type;
    std::vector<int64_t> shape;
  };
  using Entry = std::pair<const std::string, Tensor>;

  void readHeader(const std::filesystem::path &file);
  const Entry *find(const std::string &module,
                    std::initializer_list<const char *> suffixes) const;
  void checkScales(const std::string &module, const Entry &weight, int64_t rows,
                   int64_t cols, const FormatSpec &format) const;

  std::string folder;
  std::map<std::string, Tensor> tensors;
  /// The modules that are there, with N for their numbers.
  std::set<std::string> kinds, unseen;
  std::set<std::string> partial;
  bool hasNorms = false;
};

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_CHECKPOINT_H
