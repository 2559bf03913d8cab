//===- Json.h - Reading JSON that may be wrong ------------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_JSON_H
#define KERNELGEN_SUPPORT_JSON_H

#include "kernelgen/Support/DataType.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Names.h"
#include "kernelgen/Support/Text.h"

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kernelgen {

/// A value that knows its place in its document. Asking for what it is not is
/// bad input, and the message names the source, the field and what was found.
class JsonField {
public:
  static constexpr size_t maxDepth = 64;

  /// Also refuses deep nesting and repeated keys.
  static JsonField parse(std::string_view text, const std::string &source);

  JsonField operator[](std::string_view key) const;
  /// A null member counts as absent.
  std::optional<JsonField> find(std::string_view key) const;
  std::vector<std::pair<std::string, JsonField>> members() const;
  std::vector<JsonField> elements(size_t maxCount) const;

  bool asBool() const;
  int64_t asInteger(int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  double asNumber() const;
  const std::string &asString() const;
  DataType asDataType() const;

  template <typename Enum, size_t Count>
  Enum asEnum(const EnumNames<Enum, Count> &names) const {
    if (std::optional<Enum> parsed = names.parse(asString()))
      return *parsed;
    mustBe("one of ", commaList(names.names));
  }

  /// Compact JSON text.
  std::string str() const;

  /// Throws "SOURCE: FIELD " and the parts.
  template <typename... Parts>
  [[noreturn]] void reject(const Parts &...parts) const {
    badInput(place(), ' ', parts...);
  }

  /// Throws "SOURCE: FIELD is VALUE; it must be " and the parts.
  template <typename... Parts>
  [[noreturn]] void mustBe(const Parts &...parts) const {
    reject("is ", printable(str(), 60), "; it must be ", parts...);
  }

private:
  struct Document;

  JsonField(std::shared_ptr<const Document> document,
            const nlohmann::json &value, std::string path);

  JsonField member(std::string_view key, const nlohmann::json &child) const;
  const nlohmann::json &object() const;
  std::string place() const;

  std::shared_ptr<const Document> document;
  const nlohmann::json *value;
  std::string path;
};

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_JSON_H
