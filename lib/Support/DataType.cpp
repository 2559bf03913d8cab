//===- DataType.cpp - Element types of tensors ----------------------------===//

#include "kernelgen/Support/DataType.h"

#include <algorithm>
#include <array>

namespace kernelgen {
namespace {

struct TypeRow {
  DataType type;
  unsigned bytes;
  std::array<std::string_view, 3> names;
};

constexpr std::array<TypeRow, 9> typeTable{{
    {DataType::BF16, 2, {"bf16", "bfloat16"}},
    {DataType::F16, 2, {"fp16", "f16", "float16"}},
    {DataType::F32, 4, {"f32", "fp32", "float32"}},
    {DataType::I8, 1, {"i8", "int8"}},
    {DataType::U8, 1, {"u8", "uint8"}},
    {DataType::I32, 4, {"i32", "int32"}},
    {DataType::I64, 8, {"i64", "int64"}},
    {DataType::F8E4M3, 1, {"f8e4m3", "float8_e4m3fn", "fp8"}},
    {DataType::F8E4M3Fnuz, 1, {"f8e4m3fnuz", "float8_e4m3fnuz", "fp8-fnuz"}},
}};

const TypeRow &rowOf(DataType type) {
  return *std::ranges::find(typeTable, type, &TypeRow::type);
}

} // namespace

std::string_view nameOf(DataType type) { return rowOf(type).names.front(); }

std::optional<DataType> parseDataType(std::string_view name) {
  for (const TypeRow &row : typeTable)
    if (!name.empty() && std::ranges::count(row.names, name))
      return row.type;
  return std::nullopt;
}

unsigned bytesOf(DataType type) { return rowOf(type).bytes; }

} // namespace kernelgen
