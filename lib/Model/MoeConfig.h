//===- MoeConfig.h - A model's experts and its router -----------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_MOECONFIG_H
#define KERNELGEN_LIB_MODEL_MOECONFIG_H

#include "ConfigFile.h"
#include "Operations/Moe/Operation.h"

#include <filesystem>
#include <vector>

namespace kernelgen {

/// What follows a layer's attention. Hashed experts are picked by a table of
/// tokens.
enum class Mlp { Dense, Sparse, Hashed, None };
Mlp readMlp(const ConfigFile &config, int64_t layer);

Activation readActivation(const ConfigFile &config);
GateBounds readBounds(const ConfigFile &config);
RouteProblem readRouter(const ConfigFile &config);

/// The key with a routed expert's width.
JsonField expertWidth(const ConfigFile &config);
/// Of all shared experts side by side, or 0.
int64_t readSharedWidth(const ConfigFile &config);

/// What the user says in place of the config, whose keys for it are then not
/// read.
struct MoeOverrides {
  std::optional<Format> format;
  std::optional<int64_t> sharedExperts;
  std::optional<DataType> type;
  /// It replaces the whole of a model's activation, clamp and all.
  std::optional<Activation> activation;
  /// Without it, all the layers that have experts must be quantised alike.
  std::optional<int64_t> layer;
};

struct MoeModel {
  /// The combine and the local experts keep their defaults.
  MoeProblem problem;
  /// What the user must know, a sentence or two each.
  std::vector<std::string> notes;
};

/// One rank's MoE layer, with each expert split over `tensorParallel` ranks.
/// `path` is a Hugging Face config.json, or the folder that holds it; a
/// quantiser's files beside it count too. A layer that differs from MoeProblem
/// in any way is refused, naming the key that says so.
MoeModel readMoeConfig(const std::filesystem::path &path,
                       int64_t tensorParallel,
                       const MoeOverrides &overrides = {});

/// The same, of a config whose keys are checked.
MoeModel readMoeLayer(const ConfigFile &config, int64_t ranks,
                      const MoeOverrides &overrides);

struct RouteModel {
  RouteProblem problem;
  std::vector<std::string> notes;
};

/// The router alone, whatever the experts' sizes and formats.
RouteModel readRouteConfig(const std::filesystem::path &path,
                           int64_t tensorParallel);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_MOECONFIG_H
