//===- Exp2Policy.cpp - Which exp2 is faster where ------------------------===//

#include "kernelgen/Target/Exp2Policy.h"

namespace kernelgen {
namespace {

struct PolicyRow {
  Family family;
  DataType type;
  int64_t headDim;
  Exp2Rule rule;
};

using enum Exp2Arm;

// The measurements are rocKE's, of its own kernels. Ours have not been timed.
constexpr Exp2Rule gainsOnCdna4{0, Fast, "rocKE measured it 11.5% faster"};
constexpr PolicyRow policy[] = {
    {Family::Cdna3,
     DataType::BF16,
     128,
     {0, Guarded, "rocKE measured fast 15 to 21% slower up to 1024 keys"}},
    {Family::Cdna3,
     DataType::BF16,
     128,
     {4096, Fast, "rocKE measured it 8 to 10% faster from 4096 keys"}},
    {Family::Cdna4, DataType::BF16, 64, gainsOnCdna4},
    {Family::Cdna4, DataType::BF16, 128, gainsOnCdna4},
    {Family::Cdna4, DataType::F16, 64, gainsOnCdna4},
    {Family::Cdna4, DataType::F16, 128, gainsOnCdna4},
};

constexpr Exp2Rule otherwise{0, Fast, "it is one instruction"};

} // namespace

std::string_view nameOf(Exp2Arm arm) {
  return arm == Fast ? "fast" : "guarded";
}

std::optional<Exp2Arm> parseExp2Arm(std::string_view name) {
  for (Exp2Arm arm : {Fast, Guarded})
    if (nameOf(arm) == name)
      return arm;
  return std::nullopt;
}

std::vector<Exp2Rule> exp2Rules(Family family, DataType type, int64_t headDim) {
  std::vector<Exp2Rule> rules;
  for (const PolicyRow &row : policy)
    if (row.family == family && row.type == type && row.headDim == headDim)
      rules.push_back(row.rule);
  return rules.empty() ? std::vector{otherwise} : rules;
}

Exp2Arm chooseExp2(Family family, DataType type, int64_t headDim,
                   int64_t length) {
  Exp2Arm arm = otherwise.arm;
  for (const Exp2Rule &rule : exp2Rules(family, type, headDim))
    if (length >= rule.fromLength)
      arm = rule.arm;
  return arm;
}

} // namespace kernelgen
