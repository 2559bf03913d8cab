//===- Types.cpp - Attributes and types -----------------------------------===//

#include "kernelgen/Dialect/Dialect.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

llvm::hash_code kernelgen::hash_value(const Layout &layout) {
  llvm::hash_code hash = 0;
  for (const TileBits &bits : {layout.registers, layout.lanes, layout.waves})
    for (TileBit bit : bits)
      hash = llvm::hash_combine(hash, bit.axis == Row, bit.index);
  return hash;
}

namespace kernelgen::kg {
namespace {

/// Keeps the bytes of any shared tile far from overflow.
constexpr int64_t maxSharedExtent = 1 << 16;

ParseResult parseBits(AsmParser &parser, StringRef name, TileBits &bits) {
  auto parseBit = [&]() -> ParseResult {
    StringRef word;
    SMLoc location = parser.getCurrentLocation();
    if (parser.parseKeyword(&word))
      return failure();
    std::optional<TileBit> bit = TileBit::parse(word);
    if (!bit)
      return parser.emitError(location)
             << "expected a bit such as r0, c3 or _, but got " << word;
    bits.push_back(*bit);
    return success();
  };
  return failure(
      parser.parseKeyword(name) || parser.parseEqual() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseBit));
}

void printBits(AsmPrinter &printer, StringRef name, const TileBits &bits) {
  printer << name << " = [";
  llvm::interleaveComma(bits, printer,
                        [&](TileBit bit) { printer << bit.str(); });
  printer << "]";
}

LogicalResult verifyStorable(function_ref<InFlightDiagnostic()> emitError,
                             Type type) {
  if (toDataType(type))
    return success();
  return emitError() << "memory holds bf16, f16, f32, i8, i32 or i64, not "
                     << type;
}

} // namespace

//===----------------------------------------------------------------------===//
// Tiles and elements
//===----------------------------------------------------------------------===//

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  Layout layout;
  if (parser.parseLess() || parseBits(parser, "registers", layout.registers) ||
      parser.parseComma() || parseBits(parser, "lanes", layout.lanes) ||
      parser.parseComma() || parseBits(parser, "waves", layout.waves) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printBits(printer, "<registers", getValue().registers);
  printBits(printer, ", lanes", getValue().lanes);
  printBits(printer, ", waves", getValue().waves);
  printer << ">";
}

bool isTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 2 &&
         isa_and_present<LayoutAttr>(tensor.getEncoding());
}

RankedTensorType tileType(const Layout &layout, Type elementType) {
  return RankedTensorType::get(
      layout.shape(), elementType,
      LayoutAttr::get(elementType.getContext(), layout));
}

Layout layoutOf(Type tile) {
  return cast<LayoutAttr>(cast<RankedTensorType>(tile).getEncoding())
      .getValue();
}

Point shapeOf(Type type) {
  if (auto shared = dyn_cast<SharedType>(type))
    return shared.getShape();
  auto tile = cast<RankedTensorType>(type);
  return {tile.getDimSize(Row), tile.getDimSize(Col)};
}

Type elementOf(Type type) {
  return TypeSwitch<Type, Type>(type)
      .Case<ShapedType, SharedType, ViewType, PointerType>(
          [](auto container) { return container.getElementType(); })
      .Default(type);
}

unsigned elementBytesOf(Type type) {
  return llvm::divideCeil(elementOf(type).getIntOrFloatBitWidth(), 8);
}

Type toElementType(MLIRContext *context, DataType type) {
  Builder builder(context);
  switch (type) {
  case DataType::BF16:
    return builder.getBF16Type();
  case DataType::F16:
    return builder.getF16Type();
  case DataType::F32:
    return builder.getF32Type();
  default:
    return builder.getIntegerType(8 * bytesOf(type));
  }
}

std::optional<DataType> toDataType(Type type) {
  using enum DataType;
  for (DataType candidate : {BF16, F16, F32, I8, I32, I64})
    if (toElementType(type.getContext(), candidate) == type)
      return candidate;
  return std::nullopt;
}

LogicalResult PointerType::verify(function_ref<InFlightDiagnostic()> emitError,
                                  Type elementType) {
  return verifyStorable(emitError, elementType);
}

//===----------------------------------------------------------------------===//
// Shared tiles
//===----------------------------------------------------------------------===//

Type SharedType::parse(AsmParser &parser) {
  SMLoc location = parser.getCurrentLocation();
  SmallVector<int64_t> dims;
  Type elementType;
  SwizzleAttr swizzle;
  if (parser.parseLess() ||
      parser.parseDimensionList(dims, /*allowDynamic=*/false) ||
      parser.parseType(elementType) ||
      (succeeded(parser.parseOptionalComma()) &&
       parser.parseAttribute(swizzle)) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<SharedType>(location, parser.getContext(),
                                       ArrayRef(dims), elementType, swizzle);
}

void SharedType::print(AsmPrinter &printer) const {
  printer << "<";
  printer.printDimensionList(getDims());
  printer << "x" << getElementType();
  if (getSwizzleAttr())
    printer << ", " << getSwizzleAttr();
  printer << ">";
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> dims, Type elementType,
                                 SwizzleAttr swizzle) {
  auto inRange = [](int64_t dim) { return dim >= 1 && dim <= maxSharedExtent; };
  if (dims.size() < 2 || dims.size() > 3 || !llvm::all_of(dims, inRange) ||
      !llvm::all_of(dims.take_back(2), isPowerOfTwo))
    return emitError() << "a shared tile is [slots x] rows x columns, each up "
                          "to 65536, and the last two are powers of two";
  auto withinRow = [&](int64_t n) { return n >= 0 && n < dims.back(); };
  if (swizzle &&
      (swizzle.getPadding() < 0 || swizzle.getPadding() > maxSharedExtent ||
       swizzle.getFlips().size() > log2Of(dims.end()[-2]) ||
       !llvm::all_of(swizzle.getFlips(), withinRow) ||
       (swizzle.getPanel() &&
        (swizzle.getPadding() || !isPowerOfTwo(swizzle.getPanel()) ||
         !withinRow(swizzle.getPanel() - 1)))))
    return emitError() << swizzle << " reaches outside the tile";
  return verifyStorable(emitError, elementType);
}

Point SharedType::getShape() const {
  return {getDims().end()[-2], getDims().back()};
}

Swizzle SharedType::getSwizzle() const {
  if (SwizzleAttr attr = getSwizzleAttr())
    return {attr.getPadding(), attr.getFlips().vec(), attr.getPanel()};
  return {};
}

int64_t SharedType::getRowBytes() const {
  return (getShape()[Col] + getSwizzle().padding) * elementBytesOf(*this);
}

SharedType SharedType::getSlotType() const {
  return get(getContext(), getShape(), getElementType(), getSwizzleAttr());
}

SharedType SharedType::getRingType(int64_t slots) const {
  return get(getContext(), {slots, getShape()[Row], getShape()[Col]},
             getElementType(), getSwizzleAttr());
}

SharedType SharedType::getTransposedType() const {
  return get(getContext(), {getShape()[Col], getShape()[Row]}, getElementType(),
             {});
}

SharedType SharedType::withSwizzle(const Swizzle &swizzle) const {
  return get(getContext(), getDims(), getElementType(),
             SwizzleAttr::get(getContext(), swizzle.padding, swizzle.flips,
                              swizzle.panel));
}

} // namespace kernelgen::kg
