//===- ConfigFile.h - Opening a model's config.json -------------*- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_CONFIGFILE_H
#define KERNELGEN_LIB_MODEL_CONFIGFILE_H

#include "kernelgen/Model/Format.h"
#include "kernelgen/Support/Json.h"

#include <filesystem>

namespace kernelgen {

struct ConfigFile {
  /// Names the file in messages.
  std::string source;
  JsonField root;
  /// Multimodal models nest the language model; for others it is the root.
  JsonField text;
};

/// `path` is the file or its folder. Also refuses fewer ranks than one.
ConfigFile openConfig(const std::filesystem::path &path,
                      int64_t tensorParallel);

/// The format of the experts' weights. If there are shared experts, they must
/// have it too.
Format readFormat(const ConfigFile &config, bool hasShared);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_CONFIGFILE_H
