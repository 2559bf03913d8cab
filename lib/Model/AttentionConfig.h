//===- AttentionConfig.h - A model's attention ------------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_ATTENTIONCONFIG_H
#define KERNELGEN_LIB_MODEL_ATTENTIONCONFIG_H

#include "ConfigFile.h"
#include "Operations/Attention/Operation.h"

#include <filesystem>

namespace kernelgen {

/// What a layer's queries see. The names are those of `layer_types`.
enum class Reach { Full, Window, Chunk, Recurrent, Indexed, Nothing };
inline constexpr EnumNames<Reach, 5> reachNames{
    {"full_attention", "sliding_attention", "chunked_attention",
     "linear_attention", "indexed_attention"}};

Reach readReach(const ConfigFile &config, int64_t layer);

/// Whether its q and k turn with their positions.
bool hasRope(const ConfigFile &config, int64_t layer);

/// DeepSeek's latent attention, which `attention` takes expanded.
bool isLatent(const ConfigFile &config);

/// A key for heads or their widths, which may differ by layer.
std::optional<JsonField> findOfLayer(const ConfigFile &config,
                                     const std::string &key, int64_t layer);

/// Of all ranks together.
int64_t countKvHeads(const ConfigFile &config, int64_t layer);

struct AttentionOverrides {
  std::optional<DataType> type;
  std::optional<bool> causal;
  std::optional<int64_t> window;
  std::optional<double> scale;
  /// Without it, the first that has attention.
  std::optional<int64_t> layer;
};

struct AttentionModel {
  /// `varlen` and `lse` keep their defaults.
  AttentionProblem problem;
  /// These say where the problem is not all that the model needs.
  std::vector<std::string> notes;
  bool isLatent = false;
};

/// One rank's attention in a layer, with the heads split over `tensorParallel`
/// ranks. Where there are more ranks than KV heads, each holds a copy of one.
AttentionModel readAttentionConfig(const std::filesystem::path &path,
                                   int64_t tensorParallel,
                                   const AttentionOverrides &overrides = {});

/// The same, of a config whose keys are checked.
AttentionProblem readAttentionLayer(const ConfigFile &config, int64_t ranks,
                                    int64_t layer,
                                    const AttentionOverrides &overrides);

/// The same attention for `paged-attention`, but for its cache.
Settings pagedSettings(const AttentionProblem &attention);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_ATTENTIONCONFIG_H
