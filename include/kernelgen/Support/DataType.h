//===- DataType.h - Element types of tensors --------------------*- C++ -*-===//

#ifndef KERNELGEN_SUPPORT_DATATYPE_H
#define KERNELGEN_SUPPORT_DATATYPE_H

#include <optional>
#include <string_view>

namespace kernelgen {

enum class DataType { BF16, F16, F32, I8, U8, I32, I64, F8E4M3, F8E4M3Fnuz };

/// "bf16", "fp16", "f32", "i8", "u8", "i32", "i64", "f8e4m3" or "f8e4m3fnuz".
std::string_view nameOf(DataType type);

/// Also takes the other common spellings, such as "f16" and "bfloat16".
std::optional<DataType> parseDataType(std::string_view name);

unsigned bytesOf(DataType type);

} // namespace kernelgen

#endif // KERNELGEN_SUPPORT_DATATYPE_H
