//===- Registers.cpp - One thread's part of a tile ------------------------===//

#include "Registers.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace kernelgen {
namespace {

unsigned widthOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Value position(ImplicitLocOpBuilder &builder, unsigned index) {
  return LLVM::ConstantOp::create(builder, builder.getI32Type(), index);
}

} // namespace

Type packedType(Type element, size_t width) {
  return width == 1 ? element : VectorType::get(width, element);
}

Registers::Registers(ValueRange values) {
  for (Value value : values)
    for (unsigned i = 0; i < widthOf(value); ++i)
      elements.push_back({value, i});
}

Registers Registers::unset(size_t count) {
  Registers registers;
  registers.elements.resize(count);
  return registers;
}

void Registers::set(ArrayRef<unsigned> indices, Value value) {
  for (unsigned i = 0; i < indices.size(); ++i)
    elements[indices[i]] = {value, i};
}

void Registers::set(ArrayRef<unsigned> indices, const Registers &values) {
  for (auto [index, element] : llvm::zip_equal(indices, values.elements))
    elements[index] = element;
}

Registers Registers::pick(ArrayRef<unsigned> indices) const {
  Registers picked;
  for (unsigned index : indices)
    picked.elements.push_back(elements[index]);
  return picked;
}

Registers Registers::slice(size_t first, size_t count) const {
  Registers part;
  llvm::append_range(part.elements, ArrayRef(elements).slice(first, count));
  return part;
}

Value Registers::pack(ImplicitLocOpBuilder &builder) const {
  Value source = elements.front().source;
  if (size() == 1)
    return widthOf(source) == 1
               ? source
               : LLVM::ExtractElementOp::create(
                     builder, source,
                     position(builder, elements.front().position));

  if (widthOf(source) > 1 && llvm::all_of(elements, [&](Element element) {
        return element.source == source;
      })) {
    auto mask = llvm::map_to_vector(
        elements, [](Element element) -> int32_t { return element.position; });
    if (llvm::equal(mask, llvm::seq<int32_t>(widthOf(source))))
      return source;
    return LLVM::ShuffleVectorOp::create(builder, source, source, mask);
  }

  size_t half = size() / 2;
  if (half > 1 && size() % 2 == 0) {
    Value low = slice(0, half).pack(builder);
    Value high = slice(half, half).pack(builder);
    return LLVM::ShuffleVectorOp::create(
        builder, low, high, llvm::to_vector(llvm::seq<int32_t>(size())));
  }

  Value vector = LLVM::PoisonOp::create(
      builder, packedType(getElementTypeOrSelf(source), size()));
  for (unsigned i = 0; i < size(); ++i) {
    Value element = at(builder, i);
    vector = LLVM::InsertElementOp::create(builder, vector, element,
                                           position(builder, i));
  }
  return vector;
}

Value Registers::packWords(ImplicitLocOpBuilder &builder) const {
  Type word = builder.getI32Type();
  if (size() < 4)
    return LLVM::ZExtOp::create(
        builder, word,
        builder.createOrFold<LLVM::BitcastOp>(
            builder.getIntegerType(8 * size()), pack(builder)));

  // LLVM takes a shuffle of bytes apart, so whole words are moved as words.
  Registers words;
  DenseMap<Value, Value> casts;
  for (size_t first = 0; first < size(); first += 4) {
    auto [source, start] = elements[first];
    bool isWord = start % 4 == 0;
    for (unsigned i = 1; i < 4; ++i)
      isWord &= elements[first + i].source == source &&
                elements[first + i].position == start + i;
    if (!isWord) {
      source = slice(first, 4).pack(builder);
      start = 0;
    }
    Value &cast = casts[source];
    if (!cast)
      cast = builder.createOrFold<LLVM::BitcastOp>(
          packedType(word, widthOf(source) / 4), source);
    words.elements.push_back({cast, start / 4});
  }
  return words.pack(builder);
}

Registers::Identity Registers::identity() const {
  Identity identity;
  for (Element element : elements)
    identity.emplace_back(element.source.getAsOpaquePointer(),
                          element.position);
  return identity;
}

} // namespace kernelgen
