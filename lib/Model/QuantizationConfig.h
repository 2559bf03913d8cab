//===- QuantizationConfig.h - A model's quantisation as a format *- C++ -*-===//

#ifndef KERNELGEN_LIB_MODEL_QUANTIZATIONCONFIG_H
#define KERNELGEN_LIB_MODEL_QUANTIZATIONCONFIG_H

#include "ConfigFile.h"
#include "Operations/Moe/Operation.h"

namespace kernelgen {

/// The one format that the routed and shared experts of `moe` have in all of
/// `layers`, by the config and by any quantiser's file beside it.
Format readFormat(const ConfigFile &config, const MoeProblem &moe,
                  std::span<const int64_t> layers);

} // namespace kernelgen

#endif // KERNELGEN_LIB_MODEL_QUANTIZATIONCONFIG_H
