//===- VectorTable.cpp - What vector instructions compute -----------------===//

#include "VectorTable.h"

#include "Statement.h"

namespace kernelgen::emu {

void VectorTable::add(std::string_view names, std::string_view signature,
                      LaneLoop loop) {
  size_t colon = signature.find(':');
  for (std::string_view name : splitWords(names))
    operations.emplace(
        name, VectorOperation{std::string(signature.substr(0, colon)),
                              std::string(signature.substr(colon + 1)), loop});
}

const VectorOperation *VectorTable::find(std::string_view name) {
  static const VectorTable table = [] {
    VectorTable result;
    addIntegerOperations(result);
    addFloatOperations(result);
    addDotProducts(result);
    return result;
  }();
  auto found = table.operations.find(std::string(name));
  return found == table.operations.end() ? nullptr : &found->second;
}

} // namespace kernelgen::emu
