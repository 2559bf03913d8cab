//===- QuantisedMatrix.cpp - Weights, as a product reads them -------------===//

#include "kernelgen/Kit/QuantisedMatrix.h"

#include "kernelgen/Dialect/Facts.h"
#include "kernelgen/Support/Error.h"
#include "kernelgen/Support/Math.h"

namespace kernelgen {

using enum DataType;

namespace {

/// Each code keeps its bits and so halves, but for -0 and NaN.
Val toFnuz(Val codes) {
  constexpr int8_t fnuzNaN = INT8_MIN;
  Val magnitude = codes & 0x7f;
  return select(magnitude == 0x7f, fnuzNaN, select(magnitude == 0, 0, codes));
}

/// See Coding::E2M1Dealt. Each thread holds whole blocks of 16 bytes.
Val deal(KernelBuilder &k, Val codes, Coding coding) {
  Val blocks = codes.to(I32).reshape(16), words = 0;
  for (int64_t i = 0; i < 4; ++i) {
    Val bytes = blocks.extract({0, 4 * i}, {blocks.layout().shape()[Row], 4});
    Val pair = (bytes & 0xf) | ((bytes & 0xf0) << 12);
    if (coding == Coding::I4Dealt)
      words = words | (pair << 4 * i);
    else
      words = words | ((pair & 0x00070007) << dealtMagnitudeBits[i]) |
              ((pair & 0x00080008) << (dealtSignBits[i] - 3));
  }
  Layout byWord = codes.layout().reshaped(4);
  Val shifted =
      words.reshape(1).broadcast(byWord) >> k.indices(byWord, Col) * 8;
  return shifted.reshape(codes.layout().shape()[Col]).to(I8);
}

/// The 16-bit floats whose lowest bits are those bytes' low nibbles.
Val widenZeros(Val zeros, DataType type) {
  return ((zeros.to(I32) & 0xf).to(F32) + (type == BF16 ? 128.0 : 1024.0))
      .to(type);
}

Tensor widenedTensor(KernelBuilder &k, ProductKind kind,
                     const WeightShape &shape) {
  return k.tensor(shape.name + "_widened", kind.type,
                  {shape.count, shape.matrices * shape.rows, shape.depth});
}

} // namespace

std::vector<WeightPacking> packingsOf(ProductKind kind,
                                      const WeightShape &shape,
                                      const Architecture &arch) {
  Arithmetic arithmetic({kind.type, 1, kind.format, /*packed=*/true}, arch);
  const OperandFormat &format = arithmetic.format.weights;
  int64_t rows = shape.matrices * shape.rows;
  std::vector<WeightPacking> packings;
  DataType scaleType = format.scaleType(kind.type);
  int64_t cols = format.scaleCols(shape.depth);
  // Zero points become as wide as scales, so that their copies are whole words.
  auto addScales = [&](const std::string &tag, int64_t packedCols,
                       int64_t panel) {
    if (panel || packedCols != cols)
      packings.push_back({shape.name + "_scale", tag, scaleType, rows, cols,
                          packedCols, Coding::None, panel});
    if (arithmetic.fetchesZeros())
      packings.push_back({shape.name + "_zero", "wide_" + tag, scaleType, rows,
                          cols, packedCols, Coding::None, panel});
  };
  if (int64_t panel = arithmetic.panelDepth) {
    int64_t depth = roundUp(shape.depth, panel);
    std::string tag = "in_panels";
    if (isDealt(arithmetic.b))
      tag = strCat(codingNames.nameOf(arithmetic.b), '_', tag);
    packings.push_back({shape.name, tag, format.codeType(kind.type), rows,
                        format.codeCols(shape.depth), format.codeCols(depth),
                        arithmetic.b, format.codeCols(panel)});
    if (arithmetic.fetchesBScales())
      addScales("in_panels", format.scaleCols(depth), format.scaleCols(panel));
    return packings;
  }
  // A main loop would spend more on the change than on its products.
  if (arithmetic.b != format.coding)
    packings.push_back({shape.name, "e4m3fnuz", F8E4M3, rows, shape.depth,
                        shape.depth, arithmetic.b});

  if (!arithmetic.copiesWholeWords())
    return packings;
  if (arithmetic.bScaleBytes(shape.depth) % 4 != 0)
    addScales("rows_of_16_bytes",
              roundUp(cols, int64_t{16} / bytesOf(scaleType)), 0);
  else
    addScales("rows", cols, 0);
  return packings;
}

void buildPacking(const Site &site, const WeightPacking &packing,
                  int64_t count) {
  constexpr int64_t threads = 256, vector = 16;
  const auto &[tensor, tag, type, rows, cols, packedCols, coding, panel] =
      packing;
  int64_t width = panel ? panel : 128;
  KernelBuilder k(site, site.wavesOf(threads));
  Layout layout = k.coalesced({threads * vector / width, width}, vector);
  int64_t height = layout.shape()[Row];
  k.setGrid({divideUp(rows, height), divideUp(packedCols, width), count});
  Val row = k.blockId(0) * height, col = k.blockId(1) * width;
  auto ofOne = [&](const Tensor &all, int64_t length) {
    return all.view(k.blockId(2).to(I64) * (rows * length), rows, length,
                    length);
  };

  Tensor plain = k.tensor(tensor);
  Memory source = plain.strides.empty()
                      ? ofOne(plain, cols)
                      : plain.view(k.blockId(2).to(I64) * plain.strides[0],
                                   rows, cols, plain.strides[1]);
  Val tile = source.load(layout, row, col);
  if (coding == Coding::E4M3Fnuz)
    tile = toFnuz(tile);
  if (isDealt(coding))
    tile = deal(k, tile, coding);
  if (tensor.ends_with("_zero"))
    tile = widenZeros(tile, type);
  Tensor packed = k.packedTensor(tag, tensor, type, {count, rows, packedCols});
  if (!panel)
    return ofOne(packed, packedCols).store(tile, row, col);
  Val first = (k.blockId(2).to(I64) * packedCols + col.to(I64)) * rows;
  packed.view(first, rows, panel, panel).store(tile, row, 0);
}

void buildWidening(const Site &site, ProductKind kind,
                   const WeightShape &given) {
  // A thread unpacks a whole dealt block, and stores 16 bytes at a time.
  constexpr int64_t threads = 256, block = 32, vector = 8;
  constexpr int64_t width = mostUnpackedDepth, height = threads * block / width;
  KernelBuilder k(site, site.wavesOf(threads));
  WeightShape shape{given.name, given.count, 1, given.matrices * given.rows,
                    given.depth};
  Arithmetic arithmetic(kind, site.arch());
  QuantisedMatrix weights(k, kind, shape);
  k.setGrid({divideUp(shape.rows, height) * divideUp(shape.depth, width),
             shape.count});
  Val row = k.blockId(0) / divideUp(shape.depth, width) * height;
  Val step = k.blockId(0) % divideUp(shape.depth, width);
  Val index = k.blockId(1).to(I64);

  Layout layout = k.coalesced({height, width}, block);
  ProductBuilder::Rows rows = weights.rowsOf({index, 0, row}, true);
  auto load = [&](Memory view, const Layout &part,
                  ProductBuilder::Panels panels) {
    return (panels.cols ? view.load(part, row + step * panels.rows, 0)
                        : view.load(part, row, step * part.shape()[Col]))
        .value();
  };
  const OperandFormat &format = arithmetic.format.weights;
  KernelBuilder::Factor codes{
      load(rows.view, kg::codeLayoutFor(layout, arithmetic.b), rows.panels),
      arithmetic.b};
  if (rows.scales)
    codes.scales =
        load(*rows.scales, layout.grouped(format.reach), rows.scalePanels);
  if (rows.zeros)
    codes.zeros =
        load(*rows.zeros, layout.grouped(format.reach), rows.scalePanels);
  codes.hasE4m3Scales = format.scaling == Scaling::Nested;
  widenedTensor(k, kind, shape)
      .view(index * (shape.rows * shape.depth), shape.rows, shape.depth,
            shape.depth)
      .store(k.unpack(codes, layout, kind.type)
                 .convert(k.coalesced({height, width}, vector)),
             row, step * width);
}

QuantisedMatrix::QuantisedMatrix(KernelBuilder &k, ProductKind kind,
                                 WeightShape given)
    : k(k), arithmetic(kind, k.target().arch()), shape(std::move(given)),
      format(arithmetic.format.weights), codeCols(format.codeCols(shape.depth)),
      scaleCols(format.scaleCols(shape.depth)) {
  std::vector<WeightPacking> packings;
  if (kind.packed)
    packings = packingsOf(kind, shape, k.target().arch());
  auto declarePacked = [&](const std::string &name,
                           int64_t &cols) -> std::optional<Tensor> {
    auto packing = std::ranges::find(packings, name, &WeightPacking::tensor);
    if (packing == packings.end())
      return std::nullopt;
    cols = packing->packedCols;
    return k.packedTensor(packing->tag, name, packing->type,
                          {shape.count, packing->rows, cols});
  };
  std::optional<Tensor> dense = declarePacked(shape.name, codeCols);
  if (kind.widened) {
    dense = widenedTensor(k, kind, shape);
    codeCols = shape.depth;
  }
  codes = dense ? stackOf(*dense, codeCols) : declareStack();
  auto declareByGroup = [&](const std::string &name) {
    std::optional<Tensor> packed = declarePacked(name, scaleCols);
    return packed ? *packed : k.tensor(name);
  };
  if (format.scaling == Scaling::Row || arithmetic.b != Coding::None)
    scales = declareByGroup(shape.name + "_scale");
  if (arithmetic.fetchesZeros())
    zeros = declareByGroup(shape.name + "_zero");
  if (format.scaling == Scaling::Nested)
    globalScales = k.tensor(shape.name + "_global_scale");
  if (k.has(shape.name + "_bias"))
    biases = k.tensor(shape.name + "_bias");
}

QuantisedMatrix::Stack QuantisedMatrix::declareStack() {
  Tensor base = k.tensor(shape.name);
  llvm::ArrayRef<Val> strides = base.strides;
  if (strides.empty())
    return stackOf(base, codeCols);
  if (!shape.interleaved)
    return {base, strides[0], strides[1], strides[1]};
  // As an argument it can be a tensor map's stride, and takes no register.
  Val both = k.size(Expr::named(shape.name + "_stride1") * shape.matrices,
                    *kg::knownMax(strides[1].value()) * shape.matrices);
  both.value().getDefiningOp<kg::AssumeOp>().setMultipleOf(
      kg::knownMultiple(strides[1].value()));
  return {base, strides[0], strides[1], both.to(I64)};
}

QuantisedMatrix::Stack QuantisedMatrix::stackOf(const Tensor &dense,
                                                int64_t cols) const {
  return {dense, shape.matrices * shape.rows * cols, k.constant(I64, cols),
          shape.interleaved ? shape.matrices * cols : cols};
}

Memory QuantisedMatrix::matrixOf(const Stack &stack, const Part &part,
                                 int64_t cols) const {
  int64_t skipped = part.matrix * (shape.interleaved ? 1 : shape.rows);
  return stack.base.view(part.index * stack.stride + stack.rowStride * skipped,
                         shape.rows, cols, stack.matrixRowStride);
}

/// Rows past a matrix's last are those of another, and their results are
/// dropped.
Memory QuantisedMatrix::panelsOf(const Tensor &tensor, const Part &part,
                                 ProductBuilder::Panels panels,
                                 int64_t cols) const {
  int64_t skipped = part.matrix * (shape.interleaved ? 1 : shape.rows);
  Val first =
      part.index * (shape.matrices * shape.rows * cols) + skipped * panels.cols;
  int64_t rows = (cols / panels.cols - 1) * panels.rows + shape.rows;
  return tensor.view(first, rows, panels.cols,
                     panels.cols * (shape.interleaved ? shape.matrices : 1));
}

ProductBuilder::Rows QuantisedMatrix::rowsOf(const Part &part,
                                             bool readOnce) const {
  ProductBuilder::Rows rows{.view = matrixOf(*codes, part, codeCols),
                            .first = part.col,
                            .inside = part.inside,
                            .readOnce = readOnce};
  if (arithmetic.fetchesBScales())
    rows.scales = matrixOf(stackOf(*scales, scaleCols), part, scaleCols);
  if (zeros)
    rows.zeros = matrixOf(stackOf(*zeros, scaleCols), part, scaleCols);
  if (int64_t panel = arithmetic.panelDepth) {
    int64_t height = shape.rows * (shape.interleaved ? 1 : shape.matrices);
    rows.panels = {format.codeCols(panel), height};
    rows.view = panelsOf(codes->base, part, rows.panels, codeCols);
    if (rows.scales) {
      rows.scalePanels = {format.scaleCols(panel), height};
      rows.scales = panelsOf(*scales, part, rows.scalePanels, scaleCols);
    }
    if (zeros)
      rows.zeros = panelsOf(*zeros, part, rows.scalePanels, scaleCols);
  }
  if (arithmetic.scalesBlocks()) {
    // A part that lies past the matrix is dropped, so any scales will do.
    int64_t blocks = format.scaleRows(shape.rows);
    Val block = min(part.col / format.reach, blocks - 1);
    Val row =
        (part.index * shape.matrices + part.matrix) * blocks + block.to(I64);
    rows.scales = scales->view(row * scaleCols, 1, scaleCols, 0);
  }
  return rows;
}

Val QuantisedMatrix::byColumn(const Tensor &tensor, const Part &part) const {
  const Layout &row = part.layout;
  if (shape.interleaved)
    return matrixOf(stackOf(tensor, 1), part, 1)
        .load(row.transposed(), part.col, 0, {part.inside, true})
        .transpose();
  Val offset = (part.index * shape.matrices + part.matrix) * shape.rows;
  return tensor.view(offset, 1, shape.rows, 0)
      .load(row, 0, part.col, {true, part.inside});
}

Val QuantisedMatrix::colScales(const Part &part) const {
  if (globalScales)
    return globalScales
        ->view(part.index * shape.matrices + part.matrix, 1, 1, 0)
        .loadNumber(0, 0, inside);
  return format.scaling == Scaling::Row ? byColumn(*scales, part) : 1.0;
}

Val QuantisedMatrix::bias(const Part &part) const {
  return biases ? byColumn(*biases, part).to(F32) : -0.0;
}

} // namespace kernelgen
