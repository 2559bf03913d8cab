//===- Signature.cpp - The tensors of an operation's calls ----------------===//

#include "kernelgen/Operation/Signature.h"

#include "kernelgen/Support/Error.h"

#include <numeric>

namespace kernelgen {
namespace {

/// A flag counts as 0 or 1.
Sizes integersOf(const Settings &settings) {
  Sizes integers;
  for (const auto &[name, value] : settings)
    if (const auto *integer = std::get_if<int64_t>(&value))
      integers[name] = *integer;
    else if (const auto *flag = std::get_if<bool>(&value))
      integers[name] = *flag;
  return integers;
}

DataType typeOf(const TensorRule &rule, const Settings &settings) {
  auto setting = settings.find(rule.type);
  if (std::optional<DataType> type = parseDataType(
          setting == settings.end() ? rule.type : textOf(setting->second)))
    return *type;
  internalError("the tensor '", rule.name, "' is declared with the type '",
                rule.type, "', which is neither a type nor a setting");
}

} // namespace

TensorRule &TensorRule::when(std::string expression) {
  condition = std::move(expression);
  return *this;
}

TensorRule &TensorRule::optional(std::string other) {
  isOptional = true;
  with = std::move(other);
  return *this;
}

TensorRule &TensorRule::unless(std::string other) {
  without = std::move(other);
  return *this;
}

TensorRule &TensorRule::strided(std::vector<int64_t> limits) {
  maxStrides = std::move(limits);
  maxStrides.push_back(1);
  return *this;
}

TensorRule &TensorRule::anyRowStride() {
  isUnaligned = true;
  return strided({maxStride});
}

TensorRule &TensorRule::inPlaceOf(std::string input) {
  replaces = std::move(input);
  return *this;
}

TensorRule &TensorRule::filledWith(float value) {
  fill = value;
  return *this;
}

TensorRule read(std::string name, std::string type,
                std::vector<std::string> shape, std::string help) {
  return {std::move(name), TensorRole::Input, std::move(type), std::move(shape),
          std::move(help)};
}

TensorRule written(std::string name, std::string type,
                   std::vector<std::string> shape, std::string help) {
  return {std::move(name), TensorRole::Output, std::move(type),
          std::move(shape), std::move(help)};
}

TensorRule updated(std::string name, std::string type,
                   std::vector<std::string> shape, std::string help) {
  return {std::move(name), TensorRole::InOut, std::move(type), std::move(shape),
          std::move(help)};
}

std::vector<TensorSpec> tensorsOf(const Signature &signature,
                                  const Settings &settings) {
  Sizes integers = integersOf(settings);
  std::vector<TensorSpec> tensors;
  for (const TensorRule &rule : signature) {
    if (Expr::parse(rule.condition).evaluate(integers) == 0)
      continue;
    TensorSpec &tensor =
        tensors.emplace_back(TensorSpec{.name = rule.name,
                                        .role = rule.role,
                                        .type = typeOf(rule, settings),
                                        .optional = rule.isOptional,
                                        .with = rule.with,
                                        .unless = rule.without,
                                        .strided = !rule.maxStrides.empty(),
                                        .maxStrides = rule.maxStrides,
                                        .inPlaceOf = rule.replaces});
    for (const std::string &extent : rule.shape)
      tensor.shape.push_back(Expr::parse(extent).given(integers));
    if (tensor.strided) {
      int64_t row =
          rule.isUnaligned ? 1 : tensor.shape.back().asConstant().value_or(1);
      tensor.alignment = std::gcd(maxAlignment, row * bytesOf(tensor.type));
    }
  }
  return tensors;
}

} // namespace kernelgen
