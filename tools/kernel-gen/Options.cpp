//===- Options.cpp - Options that subcommands share -----------------------===//

#include "Options.h"

#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Text.h"

#include <CLI/CLI.hpp>
#include <charconv>

namespace kernelgen {
namespace {

template <typename Integer>
std::optional<Integer> parseWhole(std::string_view text, int base) {
  Integer value = 0;
  auto [stop, error] =
      std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc() || stop != text.data() + text.size())
    return std::nullopt;
  return value;
}

} // namespace

int64_t parseInteger(std::string_view what, std::string_view text) {
  if (std::optional<int64_t> value = parseWhole<int64_t>(text, 10))
    return *value;
  badInput(what, " is ", quote(text),
           "; it must be a decimal integer below 2^63");
}

CLI::Option *addIntegerOption(CLI::App &command, const std::string &name,
                              int64_t &value, const std::string &help) {
  auto store = [name, &value](const std::string &text) {
    value = parseInteger(name, text);
  };
  return command.add_option_function<std::string>(name, store, help)
      ->type_name("N");
}

CLI::Option *addLengthsOption(CLI::App &command, const std::string &name,
                              std::vector<int64_t> &values,
                              const std::string &help) {
  auto store = [name, &values](const std::vector<std::string> &texts) {
    for (const std::string &text : texts) {
      int64_t value = parseInteger(name, CLI::detail::trim_copy(text));
      if (value < 1 || value > INT32_MAX)
        badInput(name, " is ", value, "; it must be from 1 to ", INT32_MAX);
      values.push_back(value);
    }
  };
  return command
      .add_option_function<std::vector<std::string>>(name, store, help)
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false);
}

void addPlaceOption(CLI::App &command,
                    std::map<std::string, DeviceAddress> &places) {
  auto store = [&places](const std::vector<std::string> &texts) {
    for (const std::string &text : texts) {
      size_t split = text.rfind("=0x");
      std::optional<DeviceAddress> address;
      if (split != std::string::npos)
        address = parseWhole<DeviceAddress>(text.substr(split + 3), 16);
      if (!address)
        badInput("--place is ", quote(text), "; it must be TENSOR=0xADDRESS");
      if (!places.emplace(text.substr(0, split), *address).second)
        badInput("--place names ", quote(text.substr(0, split)), " twice");
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--place", store, "Where the emulator puts a tensor")
      ->type_name("TENSOR=0xADDRESS")
      ->allow_extra_args(false);
}

} // namespace kernelgen
