//===- StepBuilder.h - Gathering a decode step, layer by layer --*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_STEPBUILDER_H
#define KERNELGEN_LIB_MODEL_STEPBUILDER_H

#include "Checkpoint.h"
#include "QuantizationConfig.h"
#include "kernelgen/Model/DecodeStep.h"

namespace kernelgen {

/// A matrix's rows or columns.
struct Extent {
  /// In the checkpoint, and on one rank.
  int64_t whole, share;
  /// Named if the share cannot be built.
  JsonField key;

  Extent operator*(int64_t factor) const {
    return {whole * factor, share * factor, key};
  }
  Extent operator+(const Extent &other) const {
    return {whole + other.whole, share + other.share, key};
  }
};

/// Modules with one input. They make one product if they are stored alike.
struct Linear {
  struct Part {
    std::string module;
    Extent rows;
  };
  std::string role;
  std::vector<Part> parts;
  Extent cols;
  /// More parameters of its `gemm`.
  Settings epilogue;
  LinearKind kind = LinearKind::Usual;
};

struct Norm {
  std::string role;
  int64_t cols;
  bool addsResidual = false;
  /// Without it, the config's.
  std::optional<double> eps;
};

class StepBuilder {
public:
  explicit StepBuilder(const DecodeOptions &options);

  /// A size that every rank holds whole, and one that they share out.
  static Extent whole(const JsonField &key);
  Extent split(const JsonField &key) const;
  Extent hidden() const { return whole(config["hidden_size"]); }

  /// These add to the current layer.
  void add(const std::string &role, const Problem &problem,
           const std::vector<std::string> &modules = {});
  /// The model's type is implied.
  void add(const std::string &role, std::string_view kind, Settings settings,
           const std::vector<std::string> &modules = {});
  /// A server does such steps itself, so an unfused step has none.
  void addElementwise(const std::string &role, int64_t cols, Settings steps);
  void addLinear(const Linear &linear);
  /// `readers` are all that take its result. If they take the same codes, it
  /// gives those.
  void addNorm(const Norm &norm, const std::vector<Linear> &readers = {});
  /// The norm that starts attention or an MLP, if the family has one.
  void addInputNorm(const std::string &role,
                    const std::vector<Linear> &readers);
  bool normAddsResidual() const;
  void lack(const std::string &what);
  void note(const std::string &text);

  Storage storageOf(const std::string &module,
                    LinearKind kind = LinearKind::Usual);
  /// Adds the page size and the cache's type.
  Settings withCache(Settings settings) const;

  const DecodeOptions &options;
  /// The one file, as each kind of layer reads it.
  const ConfigFile config, attentionConfig, moeConfig;
  const Family &family;
  const int64_t ranks;
  const DataType type;
  Quantization quantization;
  Checkpoint checkpoint;
  /// Absent outside the layers.
  std::optional<int64_t> layer;
  DecodeStep step;

private:
  struct Product {
    std::string role;
    std::vector<std::string> modules;
    Format format;
    Settings settings;
  };
  std::vector<Product> productsOf(const Linear &linear);
  void addLayer(std::vector<int64_t> &layers) const;

  std::map<std::string, size_t> placeOfProblem;
};

/// Each adds its part of the current layer, from its input norm on.
void addAttention(StepBuilder &builder);
void addRecurrence(StepBuilder &builder);
void addMlp(StepBuilder &builder);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_STEPBUILDER_H
