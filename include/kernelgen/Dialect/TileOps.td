//===- TileOps.td - Tile ops on registers ------------------*- tablegen -*-===//

#ifndef KERNELGEN_DIALECT_TILEOPS_TD
#define KERNELGEN_DIALECT_TILEOPS_TD

include "kernelgen/Dialect/Base.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def KG_AxisAttr : ConfinedAttr<I32Attr, [IntMinValue<0>, IntMaxValue<1>]>;

class KG_UnaryTileOp<string mnemonic> : KG_Op<mnemonic, [Pure]> {
  let arguments = (ins KG_Tile:$source);
  let results = (outs KG_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def KG_IotaOp : KG_Op<"iota", [Pure]> {
  let summary = "Each element's row (axis 0) or column (axis 1)";
  let description = [{
    ```mlir
    %cols = kg.iota 1 : tensor<1x256xi32, #row>
    ```
  }];
  let arguments = (ins KG_AxisAttr:$axis);
  let results = (outs KG_Tile:$result);
  let assemblyFormat = "$axis attr-dict `:` type($result)";
}

def KG_BroadcastOp : KG_UnaryTileOp<"broadcast"> {
  let summary = "Repeats a number, a row or a column";
  let description = [{
    Each thread must already hold the elements that it repeats. The source may
    also be what a `kg.reduce` with `in_thread` along the columns leaves.

    ```mlir
    %t = kg.broadcast %peak : tensor<4x1xf32, #column> -> tensor<4x256xf32, #tile>
    ```
  }];
  let arguments = (ins KG_TileOrNumber:$source);
}

def KG_NumberOp : KG_Op<"number", [Pure]> {
  let summary = "The one element of a tile of `i32`";
  let description = [{
    Every thread holds it, as after reductions along both axes.

    ```mlir
    %total = kg.number %sum : tensor<1x1xi32, #one>
    ```
  }];
  let arguments = (ins KG_Tile:$source);
  let results = (outs I32:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def KG_ReshapeOp : KG_UnaryTileOp<"reshape"> {
  let summary = "Cuts a tile into rows of another length";
  let description = [{
    Row-major order is kept, and no element leaves its register.

    ```mlir
    %groups = kg.reshape %ids : tensor<64x1xi32, #a> -> tensor<4x16xi32, #b>
    ```
  }];
}

def KG_TransposeOp : KG_Op<"transpose", [Pure]> {
  let summary = "Swaps rows and columns";
  let description = [{
    No element leaves its register. Of a shared tile it gives another view of the
    same memory, which `kg.load` and `kg.mma` can read.

    ```mlir
    %vt = kg.transpose %v : !kg.shared<64x128xbf16> -> !kg.shared<128x64xbf16>
    ```
  }];
  let arguments = (ins AnyTypeOf<[KG_Tile, KG_SharedType]>:$source);
  let results = (outs AnyTypeOf<[KG_Tile, KG_SharedType]>:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$source)>];
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasFolder = 1;
}

def KG_ExtractOp : KG_UnaryTileOp<"extract"> {
  let summary = "A part of a tile";
  let description = [{
    The origin is a multiple of the part's shape, and no element leaves its
    register.

    ```mlir
    %slice = kg.extract %q[0, 16] : tensor<64x128xbf16, #a>
        -> tensor<64x16xbf16, #b>
    ```
  }];
  let arguments = (ins KG_Tile:$source, I64Attr:$row, I64Attr:$col);
  let assemblyFormat = [{
    $source `[` $row `,` $col `]` attr-dict `:` type($source) `->` type($result)
  }];
}

def KG_ConvertOp : KG_UnaryTileOp<"convert"> {
  let summary = "Changes a tile's layout";
  let description = [{
    It is free if each thread keeps its elements. Where pairs of lanes pool
    theirs, they trade registers. Any other change goes through shared memory.

    ```mlir
    %b = kg.convert %a : tensor<64x64xf32, #acc> -> tensor<64x64xf32, #rows>
    ```
  }];
}

def KG_ReduceOp : KG_UnaryTileOp<"reduce"> {
  let summary = "Combines the elements along an axis";
  let description = [{
    The axis shrinks to one element, and all threads that held a part of it get
    the result. Integers compare as signed; `max` and `min` ignore NaN. With
    `in_thread` it shrinks only to one element for each thread along it, which
    lets a loop leave the exchange between threads until its end.

    ```mlir
    %peak = kg.reduce max %t along 1 : tensor<4x256xf32, #tile>
        -> tensor<4x1xf32, #column>
    ```
  }];
  let arguments = (ins KG_Combiner:$combiner, KG_Tile:$source,
                       KG_AxisAttr:$axis, UnitAttr:$in_thread,
                       OptionalAttr<I64Attr>:$scratch);
  let assemblyFormat = [{
    $combiner $source `along` $axis attr-dict `:` type($source) `->`
    type($result)
  }];
}

def KG_ScanOp : KG_Op<"scan", [Pure, SameOperandsAndResultType]> {
  let summary = "Running sums along an axis";
  let description = [{
    Each element is included in its own sum. Wave bits, if any lie on the axis,
    must be its highest, in order.

    ```mlir
    %ends = kg.scan %counts along 1 : tensor<1x128xi32, #row>
    ```
  }];
  let arguments = (ins KG_Tile:$source, KG_AxisAttr:$axis,
                       OptionalAttr<I64Attr>:$scratch);
  let results = (outs KG_Tile:$result);
  let assemblyFormat = "$source `along` $axis attr-dict `:` type($result)";
}

def KG_Exp2Op : KG_Op<"exp2", [Pure, SameOperandsAndResultType]> {
  let summary = "Two to the power of each element";
  let description = [{
    `may_flush` allows a subnormal result to become zero. Only then may
    `kg-select-exp2` mark it `fast`, which makes it one instruction.

    ```mlir
    %p = kg.exp2 %s {may_flush} : tensor<4x256xf32, #tile>
    ```
  }];
  let arguments = (ins KG_Tile:$source, UnitAttr:$may_flush, UnitAttr:$fast);
  let results = (outs KG_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def KG_RescaleOp : KG_Op<"rescale", [Pure,
                                     AllTypesMatch<["source", "result"]>]> {
  let summary = "Multiplies each row by a factor that is usually 1";
  let description = [{
    A wave whose factors are all 1 skips the work.

    ```mlir
    %faded = kg.rescale %sums by %fade : tensor<64x128xf32, #acc>,
        tensor<64x1xf32, #column>
    ```
  }];
  let arguments = (ins KG_Tile:$source, KG_Tile:$factors);
  let results = (outs KG_Tile:$result);
  let assemblyFormat = [{
    $source `by` $factors attr-dict `:` type($result) `,` type($factors)
  }];
}

def KG_AnyOp : KG_Op<"any"> {
  let summary = "Whether any element is true";
  let description = [{
    All waves must reach it, as for `kg.barrier`. Where the answer decides what
    a stream fetches, a producer waits for it: `kg-pipeline-streams` then sets
    `with_producer`, and gives the producer a copy with no operand.

    With `in_wave`, each wave answers for its own elements and waits for no
    other. A branch on that may skip work, but must hold nothing that waves do
    together.

    ```mlir
    %again = kg.any %spoilt : tensor<64x4xi1, #parts>
    ```
  }];
  let arguments = (ins Optional<KG_Tile>:$source, UnitAttr:$in_wave,
                       UnitAttr:$with_producer, OptionalAttr<I64Attr>:$scratch);
  let results = (outs I1:$result);
  let assemblyFormat = "attr-dict ($source^ `:` type($source))?";
}

def KG_UnpackOp : KG_Op<"unpack", [Pure, AttrSizedOperandSegments]> {
  let summary = "Turns codes into 16-bit floats";
  let description = [{
    The source holds bytes of the coding `e4m3`, `e4m3fnuz` or `i8`, or of `e2m1` or
    `i4`, which have two numbers each, low nibble first. Each number is multiplied by its
    scale, if there are any, and rounded to nearest even. Neighbours in a row share a
    scale: an E8M0 byte, with `e4m3_scales` an E4M3 byte, or a number of the result's
    type. An `i4` is its nibble less 8, or less the lowest four bits of its element of
    `zeros`, which are laid out like the scales. No element leaves its thread, which
    holds at least pairs of neighbours. The codings `e2m1_dealt` and `i4_dealt` are
    those of packed weights on `sm_90a`.

    ```mlir
    %w = kg.unpack "e2m1" %codes scales(%powers : tensor<64x2xi8, #s>)
        : tensor<64x32xi8, #c> -> tensor<64x64xbf16, #b>
    ```
  }];
  let arguments = (ins StrAttr:$coding, KG_Tile:$source,
                       Optional<KG_Tile>:$scales, Optional<KG_Tile>:$zeros,
                       UnitAttr:$e4m3_scales);
  let results = (outs KG_Tile:$result);
  let assemblyFormat = [{
    $coding $source (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`zeros` `(` $zeros^ `:` type($zeros) `)`)? attr-dict `:`
    type($source) `->` type($result)
  }];
}

def KG_MmaOp : KG_Op<"mma", [AllTypesMatch<["accumulator", "result"]>,
    AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A product on the matrix unit";
  let description = [{
    `accumulator[M,N] + a[M,K] * b[N,K]^T`. Each operand is a shared tile, or a
    tile in the layout that the matrix instruction needs. The accumulator's
    layout chooses the instruction. `read_ahead` spends registers on reading
    each slice of a shared operand while the one before is multiplied.
    With `rows`, only so many of the result's first rows are wanted, and the
    others may hold anything: waves that have none of them may rest.
    Passes set `async` where the result is not there before a `kg.await`.

    Operands of `i8` are integers, summed in `i32`, unless `a_coding` and
    `b_coding` say `e4m3`, `e4m3fnuz` or `e2m1`. Two `scales` are a's and b's: an
    E8M0 byte for each 32 numbers of a row. The target must have an instruction
    for such operands. But on every target, `a` may be 16-bit floats and `b`
    shared codes, with any shared scales and `zeros`, which are taken as by
    `kg.unpack`.

    ```mlir
    %next = kg.mma %a, %b, %acc : !kg.shared<64x32xbf16>,
        !kg.shared<128x32xbf16>, tensor<64x128xf32, #acc>
    ```
  }];
  let arguments = (ins AnyTypeOf<[KG_Tile, KG_SharedType]>:$a,
                       AnyTypeOf<[KG_Tile, KG_SharedType]>:$b,
                       KG_Tile:$accumulator,
                       Variadic<AnyTypeOf<[KG_Tile, KG_SharedType]>>:$scales,
                       Optional<KG_SharedType>:$zeros, Optional<I32>:$rows,
                       OptionalAttr<StrAttr>:$a_coding,
                       OptionalAttr<StrAttr>:$b_coding, UnitAttr:$read_ahead,
                       UnitAttr:$async, UnitAttr:$e4m3_scales);
  let results = (outs KG_Tile:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $accumulator (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`zeros` `(` $zeros^ `:` qualified(type($zeros)) `)`)?
    (`rows` $rows^)? attr-dict `:` type($a) `,` type($b) `,` type($result)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$a, "::mlir::Value":$b,
      "::mlir::Value":$accumulator, "::mlir::ValueRange":$scales,
      "std::array<::kernelgen::Coding, 2>":$codings,
      CArg<"bool", "false">:$readAhead, CArg<"::mlir::Value", "{}">:$rows)>];
  let extraClassDeclaration = [{
    /// The instruction that the types select, or null.
    const MatrixAtom *findAtom();
    ::mlir::Value getFactor(MmaSide side) {
      return side == MmaSide::A ? getA() : getB();
    }
    Coding getCoding(MmaSide side);
    /// Null if that operand has none.
    ::mlir::Value getScalesOf(MmaSide side);
    /// K, in numbers.
    int64_t getDepth();
    /// Whether `b` is codes, beside an `a` that is not.
    bool unpacks();
  }];
}

#endif // KERNELGEN_DIALECT_TILEOPS_TD
