//===- MemoryOps.td - Tile ops that reach memory -----------*- tablegen -*-===//

#ifndef KERNELGEN_DIALECT_MEMORYOPS_TD
#define KERNELGEN_DIALECT_MEMORYOPS_TD

include "kernelgen/Dialect/Base.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def KG_PageTable : Type<And<[KG_ViewType.predicate,
    CPred<"::kernelgen::kg::elementOf($_self).isInteger(32)">]>, "view of i32",
    "::kernelgen::kg::ViewType">,
    BuildableType<"$_builder.getType<ViewType>($_builder.getI32Type())">;

def KG_ViewOp : KG_Op<"view", [Pure, AttrSizedOperandSegments,
    TypesMatchWith<"has the pointer's element", "base", "result",
    "ViewType::get($_ctxt, ::llvm::cast<PointerType>($_self).getElementType())">]> {
  let summary = "A matrix inside a tensor";
  let description = [{
    Element `(r, c)` is `base[offset + r * stride + c]`, for `r < rows` and
    `c < cols`. Views are used where they are made: none may pass through a
    loop's or a branch's results.

    With `pages P`, row `r` is instead row `r % P` of page `r / P`, and pages have a
    stride of their own. With a `table`, the page's number is that entry of the
    table's first row, which the kernel must not write. An entry that is not
    `below` the count stands for the last page. A table must have an entry, and
    its count be above 0, for any access, even one out of bounds.

    ```mlir
    %v = kg.view %x[%offset] extents [%rows, %cols] stride %stride
        : !kg.ptr<bf16>
    %keys = kg.view %cache[%head] extents [%length, %cols] stride %stride
        pages 16 stride %pageStride table %table below %pages : !kg.ptr<bf16>
    ```
  }];
  let arguments = (ins KG_PointerType:$base, I64:$offset, I32:$rows, I32:$cols,
                       I64:$stride, Optional<I64>:$page_stride,
                       Optional<KG_PageTable>:$table, Optional<I32>:$page_count,
                       OptionalAttr<I32Attr>:$page_rows);
  let results = (outs KG_ViewType:$result);
  let assemblyFormat = [{
    $base `[` $offset `]` `extents` `[` $rows `,` $cols `]` `stride` $stride
    (`pages` $page_rows^ `stride` $page_stride)?
    (`table` $table^ `below` $page_count)? attr-dict `:` qualified(type($base))
  }];
  let extraClassDeclaration = [{
    ::mlir::Value getExtent(Axis axis) {
      return axis == Row ? getRows() : getCols();
    }
  }];
}

class KG_AccessOp<string mnemonic, list<Trait> traits = []>
    : KG_Op<mnemonic, traits> {
  dag placeArgs = (ins KG_Coordinate:$row, KG_Coordinate:$col,
                       UnitAttr:$rows_inside, UnitAttr:$cols_inside,
                       UnitAttr:$nontemporal);
  string placeFormat = [{
    $memory `[` $row `,` $col `]` attr-dict `:`
    qualified(type($memory)) `[` type($row) `,` type($col) `]`
  }];
  let extraClassDeclaration = [{
    Place getPlace() {
      return {getMemory(), {getRow(), getCol()},
              {getRowsInside(), getColsInside()}, getNontemporal()};
    }
  }];
}

def KG_LoadOp : KG_AccessOp<"load"> {
  let summary = "Reads a tile, or one number";
  let description = [{
    Each coordinate is either a number, the origin of consecutive rows or
    columns, or a tile of `i32` that gives them outright and broadcasts to the
    result. Elements outside the memory's bounds read as zero. `rows_inside` and
    `cols_inside` promise that there are none, and `nontemporal` that the data
    will not be read again.

    ```mlir
    // 64 gathered rows, from column %k on.
    %t = kg.load %v[%ids, %k] : !kg.view<bf16>[tensor<64x1xi32, #rows>, i32]
        -> tensor<64x32xbf16, #tile>
    ```
  }];
  let arguments = !con((ins Arg<KG_Memory, "", [MemRead]>:$memory), placeArgs);
  let results = (outs KG_TileOrNumber:$result);
  let assemblyFormat = placeFormat # "`->` type($result)";
}

class KG_WriteOp<string mnemonic, list<MemoryEffect> effects>
    : KG_AccessOp<mnemonic> {
  let arguments = !con((ins KG_Tile:$value, Arg<KG_Memory, "", effects>:$memory),
                       placeArgs);
  let assemblyFormat = "$value `to`" # placeFormat # "`from` type($value)";
}

def KG_StoreOp : KG_WriteOp<"store", [MemWrite]> {
  let summary = "Writes a tile";
  let description = [{
    Coordinates are as for `kg.load`. Elements outside the bounds are dropped,
    so an index of -1 masks its element.

    ```mlir
    kg.store %t to %v[%r, %c] : !kg.view<f32>[i32, i32]
        from tensor<4x256xf32, #tile>
    ```
  }];
}

def KG_AtomicOp : KG_WriteOp<"atomic", [MemRead, MemWrite]> {
  let summary = "Adds a tile to memory, atomically by element";
  let description = [{
    Like `kg.store`, but adds. It takes `i32` and `f32`; in global memory also
    aligned pairs of `bf16` or `f16`.

    ```mlir
    kg.atomic %ones to %counts[%c0, %ids]
        : !kg.shared<1x128xi32>[i32, tensor<1x512xi32, #tile>]
        from tensor<1x512xi32, #tile>
    ```
  }];
}

def KG_FetchAddOp : KG_Op<"fetch_add"> {
  let summary = "Adds to a counter once for the workgroup, and gives what it was";
  let description = [{
    All waves must reach it. It orders global memory among workgroups: all that
    one wrote before its turn, a later one sees after its own. So the last to
    arrive can finish the work of all, and none waits for another. The counter is
    in the view's first row; one that is out of bounds gives 0.

    ```mlir
    %earlier = kg.fetch_add %c1 to %counters[%tile] : !kg.view<i32>
    ```
  }];
  let arguments = (ins I32:$amount,
                       Arg<KG_ViewType, "", [MemRead, MemWrite]>:$memory,
                       I32:$index, OptionalAttr<I64Attr>:$scratch);
  let results = (outs I32:$result);
  let assemblyFormat = [{
    $amount `to` $memory `[` $index `]` attr-dict `:` qualified(type($memory))
  }];
}

def KG_ArriveOp : KG_Op<"arrive"> {
  let summary = "Tells whether this workgroup is the last of several to get here";
  let description = [{
    Exactly `count` workgroups, up to 65535, must arrive at the counter, which
    lies in the view's first row. Memory is ordered as by `kg.fetch_add`.

    The counter needs no contents, so it can be workspace. Only one 64-bit pattern in
    2^48 is a count; whatever else is found there is first replaced by the count
    of none, which the last to arrive also leaves behind.

    ```mlir
    %isLast = kg.arrive %c4 at %counters[%tile] : !kg.view<i64>
    ```
  }];
  let arguments = (ins I32:$count,
                       Arg<KG_ViewType, "", [MemRead, MemWrite]>:$memory,
                       I32:$index, OptionalAttr<I64Attr>:$scratch);
  let results = (outs I1:$result);
  let assemblyFormat = [{
    $count `at` $memory `[` $index `]` attr-dict `:` qualified(type($memory))
  }];
}

def KG_AllocOp : KG_Op<"alloc"> {
  let summary = "Reserves shared memory";
  let description = [{
    The contents are undefined. `kg-allocate-shared` sets `offset`, and for a
    ring `stride`, the bytes from one slot to the next.

    ```mlir
    %s = kg.alloc : !kg.shared<64x64xbf16>
    ```
  }];
  let arguments = (ins OptionalAttr<I64Attr>:$offset,
                       OptionalAttr<I64Attr>:$stride);
  let results = (outs Res<KG_SharedType, "", [MemAlloc]>:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type), [{
    build($_builder, $_state, type, ::mlir::IntegerAttr(), ::mlir::IntegerAttr());
  }]>];
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
  let hasVerifier = 0;
}

def KG_DeallocOp : KG_Op<"dealloc"> {
  let summary = "Lets later tiles reuse a tile's shared memory";
  let description = [{
    It stands in the block of the `kg.alloc`, after the tile's last use, and is
    also a barrier.

    ```mlir
    kg.dealloc %s : !kg.shared<64x64xbf16>
    ```
  }];
  let arguments = (ins KG_SharedType:$tile);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($tile))";
}

def KG_SliceOp : KG_Op<"slice", [Pure]> {
  let summary = "One slot of a ring";
  let description = [{
    With `in_bytes`, the operand is the slot's number times `kg.slot_stride`.

    ```mlir
    %slot = kg.slice %ring[%i] : !kg.shared<2x64x64xbf16>
        -> !kg.shared<64x64xbf16>
    ```
  }];
  let arguments = (ins KG_SharedType:$ring, I32:$slot, UnitAttr:$in_bytes);
  let results = (outs KG_SharedType:$result);
  let assemblyFormat = [{
    $ring `[` $slot `]` attr-dict `:` qualified(type($ring)) `->`
    qualified(type($result))
  }];
}

def KG_BarrierOp : KG_Op<"barrier"> {
  let summary = "Waits for the whole workgroup";
  let description = [{
    What any wave did to shared memory before it, every wave sees after it. It
    does not order global memory.

    ```mlir
    kg.barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
  let hasVerifier = 0;
}

def KG_PublishOp : KG_Op<"publish", [ParentOneOf<["KernelOp", "RolesOp"]>]> {
  let summary = "A barrier after which fetches may depend on what came before";
  let description = [{
    Fetches run ahead of the kernel's waves, so their coordinates cannot otherwise
    be read from shared memory. After it they can, from tiles that no later op
    writes. With `global`, the workgroup's later loads and fetches also see its own
    stores to global memory. A producer gets a copy of the op.

    ```mlir
    kg.publish {global}
    ```
  }];
  let arguments = (ins UnitAttr:$global);
  let assemblyFormat = "attr-dict";
  let hasVerifier = 0;
}

def KG_ScrubOp : KG_Op<"scrub"> {
  let summary = "Zeroes the infinities and NaN of a shared tile";
  let description = [{
    The tile holds 16-bit floats, or bytes whose `coding` is `e4m3` or `e4m3fnuz`.
    All waves must reach the op, before any of them reads the tile, and it ends in
    a barrier.

    ```mlir
    kg.scrub %values : !kg.shared<64x128xbf16>
    ```
  }];
  let arguments = (ins KG_SharedType:$tile, OptionalAttr<StrAttr>:$coding);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($tile))";
}

def KG_PhaseOp : KG_Op<"phase"> {
  let summary = "A line that the instruction scheduler may not cross";
  let description = [{
    If shared loads or stores and then products that do not need them come right
    before it, the accesses are spread among the products.

    ```mlir
    kg.phase
    ```
  }];
  let assemblyFormat = "attr-dict";
  let hasVerifier = 0;
}

def KG_StreamOp : KG_Op<"stream", [AllTypesMatch<["inits", "results"]>]> {
  let summary = "A loop whose operands are fetched ahead of their use";
  let description = [{
    For each step from 0 up to `steps`, the `fetch` region says which tiles the
    step needs, and the `compute` region gets them in shared memory, after the
    step's number and before the carried values. Fetches run ahead, into a ring
    of `slots` tiles; `kg-pipeline-streams` adds the waits and barriers.

    With `ragged`, the first step is exempt from its fetches' `rows_inside` and
    `cols_inside`. A loop that starts at its partial tile thus checks bounds
    only once.

    ```mlir
    %sum = kg.stream %steps slots 2 carrying(%zero : !acc) fetch {
    ^bb0(%step: i32):
      %k = arith.muli %step, %c64 : i32
      %a = kg.fetch %va[%m, %k] : !kg.view<bf16>[i32, i32] -> !tile
      %b = kg.fetch %vb[%n, %k] : !kg.view<bf16>[i32, i32] -> !tile
      kg.yield %a, %b : !tile, !tile
    } compute {
    ^bb0(%step: i32, %a: !tile, %b: !tile, %acc: !acc):
      %next = kg.mma %a, %b, %acc : !tile, !tile, !acc
      kg.yield %next : !acc
    } -> !acc
    ```
  }];
  let arguments = (ins I32:$steps, Variadic<KG_TileOrNumber>:$inits,
                       ConfinedAttr<I32Attr, [IntMinValue<1>,
                                              IntMaxValue<8>]>:$slots,
                       UnitAttr:$ragged);
  let results = (outs Variadic<KG_TileOrNumber>:$results);
  let regions = (region SizedRegion<1>:$fetch, SizedRegion<1>:$compute);
  let assemblyFormat = [{
    $steps `slots` $slots (`ragged` $ragged^)?
    (`carrying` `(` $inits^ `:` type($inits) `)`)?
    `fetch` $fetch `compute` $compute attr-dict (`->` type($results)^)?
  }];
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

def KG_FetchOp : KG_AccessOp<"fetch", [HasParent<"StreamOp">]> {
  let summary = "Names a tile that a stream brings to shared memory";
  let description = [{
    Coordinates are as for `kg.load`, but none is negative and only rows may be
    indexed. Indices that lie outside the view must come last, and the others
    ascend; the rows that they name are undefined. The rows of a view with pages
    cannot be indexed, and those past its end are zeros or copies of its last.
    `common` promises that both workgroups of a `paired` kernel name the same
    tile, which may then be read once.

    ```mlir
    %a = kg.fetch %x[%tokens, %k] {cols_inside}
        : !kg.view<bf16>[tensor<64x1xi32, #rows>, i32] -> !kg.shared<64x64xbf16>
    ```
  }];
  let arguments = !con((ins Arg<KG_ViewType, "", [MemRead]>:$memory), placeArgs,
                       (ins UnitAttr:$common));
  let results = (outs KG_SharedType:$result);
  let assemblyFormat = placeFormat # "`->` qualified(type($result))";
}

def KG_YieldOp : KG_Op<"yield", [Pure, Terminator, ReturnLike,
                                 HasParent<"StreamOp">]> {
  let summary = "Ends a region of a stream";
  let description = [{
    ```mlir
    kg.yield %next : tensor<64x64xf32, #acc>
    ```
  }];
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 0;
}

#endif // KERNELGEN_DIALECT_MEMORYOPS_TD
