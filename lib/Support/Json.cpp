//===- Json.cpp - Reading JSON that may be wrong --------------------------===//

#include "kernelgen/Support/Json.h"

#include <nlohmann/json.hpp>
#include <set>

using nlohmann::json;

namespace kernelgen {
namespace {

/// Finds every fault in a text before any memory is spent on its values.
class Checker final : public json::json_sax_t {
public:
  explicit Checker(std::string_view source) : source(source) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t &) override { return true; }
  bool string(string_t &) override { return true; }
  bool binary(binary_t &) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t &name) override {
    if (!keysByLevel.back().insert(name).second)
      badInput(source, ": the key ", quote(name),
               " appears twice in one object");
    return true;
  }

  bool parse_error(size_t, const std::string &,
                   const json::exception &error) override {
    // The message starts with the library's own code for it, in brackets.
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    badInput(source, " is not valid JSON in UTF-8: ", printable(message, 200));
  }

private:
  bool enter() {
    if (keysByLevel.size() == JsonField::maxDepth)
      badInput(source, " is nested too deeply: at most ", JsonField::maxDepth,
               " levels are allowed");
    keysByLevel.emplace_back();
    return true;
  }

  bool leave() {
    keysByLevel.pop_back();
    return true;
  }

  std::string_view source;
  std::vector<std::set<std::string>> keysByLevel;
};

} // namespace

struct JsonField::Document {
  std::string source;
  json root;
};

JsonField::JsonField(std::shared_ptr<const Document> document,
                     const json &value, std::string path)
    : document(std::move(document)), value(&value), path(std::move(path)) {}

JsonField JsonField::parse(std::string_view text, const std::string &source) {
  Checker checker(source);
  json::sax_parse(text, &checker);
  auto document =
      std::make_shared<Document>(Document{source, json::parse(text)});
  return {document, document->root, ""};
}

JsonField JsonField::operator[](std::string_view key) const {
  auto found = object().find(key);
  if (found == value->end())
    member(key, *value).reject("is missing");
  return member(key, *found);
}

std::optional<JsonField> JsonField::find(std::string_view key) const {
  auto found = object().find(key);
  if (found == value->end() || found->is_null())
    return std::nullopt;
  return member(key, *found);
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  std::vector<std::pair<std::string, JsonField>> result;
  for (const auto &[key, child] : object().items())
    result.emplace_back(key, member(key, child));
  return result;
}

std::vector<JsonField> JsonField::elements(size_t maxCount) const {
  if (!value->is_array())
    mustBe("an array");
  if (value->size() > maxCount)
    reject("has ", value->size(), " elements; at most ", maxCount,
           " are allowed");
  std::vector<JsonField> result;
  for (const json &child : *value)
    result.push_back({document, child, strCat(path, '[', result.size(), ']')});
  return result;
}

bool JsonField::asBool() const {
  if (!value->is_boolean())
    mustBe("true or false");
  return value->get<bool>();
}

int64_t JsonField::asInteger(int64_t least, int64_t most) const {
  if (!value->is_number_integer() &&
      !(value->is_number() && std::abs(value->get<double>()) >= 0x1p63))
    mustBe("an integer, with no quotes, point or exponent");
  if (!value->is_number_integer() ||
      (value->is_number_unsigned() && value->get<uint64_t>() > INT64_MAX))
    mustBe("an integer below 2^63");
  auto integer = value->get<int64_t>();
  if (integer < least && most == INT64_MAX)
    mustBe("at least ", least);
  if (integer < least || integer > most)
    mustBe("from ", least, " to ", most);
  return integer;
}

double JsonField::asNumber() const {
  if (!value->is_number())
    mustBe("a number");
  return value->get<double>();
}

const std::string &JsonField::asString() const {
  if (!value->is_string())
    mustBe("a string");
  return value->get_ref<const std::string &>();
}

DataType JsonField::asDataType() const {
  if (std::optional<DataType> type = parseDataType(asString()))
    return *type;
  mustBe("one of bf16, fp16, f32, i8, u8, i32, i64");
}

std::string JsonField::str() const { return value->dump(); }

JsonField JsonField::member(std::string_view key, const json &child) const {
  return {document, child,
          strCat(path, path.empty() ? "" : ".", printable(key, 100))};
}

const json &JsonField::object() const {
  if (!value->is_object())
    mustBe("an object");
  return *value;
}

std::string JsonField::place() const {
  return strCat(document->source, ": ", path.empty() ? "the top level" : path);
}

} // namespace kernelgen
