//===- Names.h - Enumerations as words --------------------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_NAMES_H
#define KERNELGEN_SUPPORT_NAMES_H

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace kernelgen {

/// The names of an enumeration's values, which count from 0, in their order.
template <typename Enum, size_t Count>
struct EnumNames {
  std::array<std::string_view, Count> names;

  constexpr std::string_view nameOf(Enum value) const {
    return names[static_cast<size_t>(value)];
  }

  constexpr std::optional<Enum> parse(std::string_view name) const {
    auto found = std::ranges::find(names, name);
    if (found == names.end())
      return std::nullopt;
    return static_cast<Enum>(found - names.begin());
  }
};

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_NAMES_H
