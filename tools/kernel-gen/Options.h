//===- Options.h - Options that subcommands share ---------------*- C++ -*-===//

#ifndef KERNELGEN_TOOLS_OPTIONS_H
#define KERNELGEN_TOOLS_OPTIONS_H

#include "Commands.h"
#include "kernelgen/Runtime/Device.h"

#include <functional>
#include <map>
#include <string>

namespace CLI {
class Option;
} // namespace CLI

namespace kernelgen {

/// Reads a decimal integer. `what` names it in the message.
int64_t parseInteger(std::string_view what, std::string_view text);

/// Use this for integers: CLI11 reads 010 as 8, and clamps what overflows.
CLI::Option *addIntegerOption(CLI::App &command, const std::string &name,
                              int64_t &value, const std::string &help);

/// Adds a list of integers from 1 to 2^31 - 1, with commas between them.
CLI::Option *addLengthsOption(CLI::App &command, const std::string &name,
                              std::vector<int64_t> &values,
                              const std::string &help);

/// Adds --place TENSOR=0xADDRESS.
void addPlaceOption(CLI::App &command,
                    std::map<std::string, DeviceAddress> &places);

} // namespace kernelgen

#endif // KERNELGEN_TOOLS_OPTIONS_H
