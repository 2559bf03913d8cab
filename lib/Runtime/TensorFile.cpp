//===- TensorFile.cpp - Safetensors files ---------------------------------===//
//
// A file is a little-endian 64-bit length, a JSON header of that length, and
// the tensors' bytes with no gaps between them.
//
//===----------------------------------------------------------------------===//

#include "kernelgen/Runtime/TensorFile.h"

#include "kernelgen/Support/Json.h"
#include "kernelgen/Support/Math.h"

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

namespace kernelgen {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t maxHeaderBytes = 32 << 20;
constexpr size_t maxStoredRank = 64;

struct StoredType {
  std::string_view name;
  int64_t bytes;
  std::optional<DataType> type;
};

constexpr std::array<StoredType, 18> storedTypes{{
    {"BF16", 2, DataType::BF16},
    {"F16", 2, DataType::F16},
    {"F32", 4, DataType::F32},
    {"I8", 1, DataType::I8},
    {"U8", 1, DataType::U8},
    {"I32", 4, DataType::I32},
    {"I64", 8, DataType::I64},
    {"BOOL", 1},
    {"F8_E4M3", 1, DataType::F8E4M3},
    {"F8_E4M3FNUZ", 1, DataType::F8E4M3Fnuz},
    {"F8_E5M2", 1},
    {"F8_E5M2FNUZ", 1},
    {"F8_E8M0", 1},
    {"I16", 2},
    {"U16", 2},
    {"U32", 4},
    {"U64", 8},
    {"F64", 8},
}};

const StoredType *findStoredType(std::string_view name) {
  const auto *found = std::ranges::find(storedTypes, name, &StoredType::name);
  return found == storedTypes.end() ? nullptr : found;
}

StoredTensor readTensor(const JsonField &field,
                        std::span<const std::byte> data) {
  StoredTensor tensor{field["dtype"].asString()};
  const StoredType *type = findStoredType(tensor.dtype);
  if (!type)
    field["dtype"].mustBe("one of ", commaList(storedTypes, &StoredType::name));
  for (const JsonField &extent : field["shape"].elements(maxStoredRank))
    tensor.shape.push_back(extent.asInteger(0));
  std::optional<int64_t> bytes = arrayBytes(tensor.shape, type->bytes);
  if (!bytes)
    field["shape"].mustBe("a shape of under 2^63 bytes");

  JsonField range = field["data_offsets"];
  std::vector<JsonField> offsets = range.elements(2);
  if (offsets.size() != 2 ||
      offsets[1].asInteger(0) - offsets[0].asInteger(0) != *bytes)
    range.mustBe("two offsets ", *bytes, " bytes apart, for ", tensor.dtype,
                 formatShape(tensor.shape));
  if (offsets[1].asInteger() > std::ssize(data))
    range.reject("ends at ", offsets[1].asInteger(),
                 ", but the file is cut short after ", data.size(),
                 " bytes of data");
  tensor.data = data.subspan(offsets[0].asInteger(), *bytes);
  return tensor;
}

void checkCoverage(const StoredTensors &tensors,
                   std::span<const std::byte> data, const std::string &source) {
  std::multimap<ptrdiff_t, const StoredTensors::value_type *> byStart;
  for (const auto &entry : tensors)
    if (!entry.second.data.empty())
      byStart.emplace(entry.second.data.data() - data.data(), &entry);
  ptrdiff_t end = 0;
  for (const auto &[start, entry] : byStart) {
    if (start != end)
      badInput(source, ": ", quote(entry->first), " starts at ", start,
               "; with no gaps or overlaps it must start at ", end);
    end += std::ssize(entry->second.data);
  }
  if (end != std::ssize(data))
    badInput(source, ": ", std::ssize(data) - end,
             " bytes follow the last tensor");
}

} // namespace

std::string storedName(DataType type) {
  return std::string(
      std::ranges::find(storedTypes, std::optional(type), &StoredType::type)
          ->name);
}

TensorFile::TensorFile(const std::filesystem::path &path)
    : source(path.string()), file(path) {
  std::span<const std::byte> bytes = file.bytes();
  uint64_t headerBytes = 0;
  if (bytes.size() < sizeof headerBytes)
    badInput(source, " is not a safetensors file: it has only ", bytes.size(),
             " bytes");
  std::memcpy(&headerBytes, bytes.data(), sizeof headerBytes);
  bytes = bytes.subspan(sizeof headerBytes);
  if (headerBytes > std::min<uint64_t>(bytes.size(), maxHeaderBytes))
    badInput(source,
             " is not a safetensors file, or is cut short: its header claims ",
             headerBytes, " bytes; ", bytes.size(), " follow, and at most ",
             maxHeaderBytes, " are allowed");

  JsonField header = JsonField::parse(asText(bytes.first(headerBytes)),
                                      "the header of " + source);
  std::span<const std::byte> data = bytes.subspan(headerBytes);
  for (const auto &[name, field] : header.members())
    if (name != "__metadata__")
      contents[name] = readTensor(field, data);
  checkCoverage(contents, data, source);
}

const StoredTensor &TensorFile::at(std::string_view name) const {
  auto found = contents.find(name);
  if (found != contents.end())
    return found->second;
  std::string held = commaList(contents, &StoredTensors::value_type::first);
  badInput(source, " has no tensor ", quote(name), "; it has ",
           contents.empty() ? "none" : printable(held, 200));
}

void writeTensorFile(const std::filesystem::path &path,
                     const StoredTensors &tensors) {
  // Widest types first, so that every tensor is aligned for its type.
  std::multimap<int64_t, const StoredTensors::value_type *, std::greater<>>
      byWidth;
  for (const auto &entry : tensors) {
    const auto &[name, tensor] = entry;
    const StoredType *type = findStoredType(tensor.dtype);
    if (!type ||
        arrayBytes(tensor.shape, type->bytes) != std::ssize(tensor.data))
      internalError(quote(name), " has ", tensor.data.size(),
                    " bytes, which is wrong for ", tensor.dtype,
                    formatShape(tensor.shape));
    byWidth.emplace(type->bytes, &entry);
  }

  nlohmann::json header = nlohmann::json::object();
  std::vector<std::span<const std::byte>> pieces;
  uint64_t offset = 0;
  for (const auto &[width, entry] : byWidth) {
    const auto &[name, tensor] = *entry;
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, offset + tensor.data.size()}}};
    offset += tensor.data.size();
    pieces.push_back(tensor.data);
  }
  std::string text = header.dump();
  text.resize(roundUp(std::ssize(text), sizeof(uint64_t)), ' ');
  uint64_t headerBytes = text.size();
  pieces.insert(pieces.begin(),
                {std::as_bytes(std::span(&headerBytes, 1)), asBytes(text)});
  writeFile(path, pieces);
}

} // namespace kernelgen
