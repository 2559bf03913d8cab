//===- ScheduledOps.td - When data moves -------------------*- tablegen -*-===//

#ifndef KERNELGEN_DIALECT_SCHEDULEDOPS_TD
#define KERNELGEN_DIALECT_SCHEDULEDOPS_TD

include "kernelgen/Dialect/MemoryOps.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def KG_DescriptorOp : KG_Op<"descriptor", [Pure, AttrSizedOperandSegments]> {
  let summary = "Describes a tile for the tensor data mover";
  let description = [{
    The tile starts at `[row, col]` of the view. For a gather, `row` is a tile
    with the indices of one transfer in each of its rows, and `valid` says how
    many of each to use. Both are the same in all lanes of a wave. With `twin`,
    half of the waves copy a second tile, which lies that many elements further.

    ```mlir
    %d = kg.descriptor %w[%n, %k] : !kg.view<bf16>[i32, i32] -> !descriptor
    ```
  }];
  let arguments = (ins KG_ViewType:$view, KG_Coordinate:$row, I32:$col,
                       Optional<KG_Tile>:$valid, Optional<I64>:$twin);
  let results = (outs KG_DescriptorType:$result);
  let assemblyFormat = [{
    $view `[` $row `,` $col `]` (`valid` `(` $valid^ `:` type($valid) `)`)?
    (`twin` $twin^)? attr-dict `:` qualified(type($view))
    `[` type($row) `,` type($col) `]` `->` qualified(type($result))
  }];
}

def KG_AdvanceOp : KG_Op<"advance", [Pure,
                                     AllTypesMatch<["descriptor", "result"]>]> {
  let summary = "Moves a descriptor's tile";
  let description = [{
    Adds to the address in 64 bits, so it may cross a 4 GiB boundary.

    ```mlir
    %next = kg.advance %d by [%c0, %c128] : !descriptor
    ```
  }];
  let arguments = (ins KG_DescriptorType:$descriptor, I32:$rows, I32:$cols);
  let results = (outs KG_DescriptorType:$result);
  let assemblyFormat = [{
    $descriptor `by` `[` $rows `,` $cols `]` attr-dict `:`
    qualified(type($result))
  }];
}

def KG_IssueOp : KG_Op<"issue"> {
  let summary = "Starts to copy a tile into shared memory";
  let description = [{
    Nothing may read the slot before a `kg.wait` and then a `kg.barrier`. A
    descriptor with a twin needs a second slot.

    ```mlir
    kg.issue %d to %slot : !descriptor, !kg.shared<64x128xbf16>
    ```
  }];
  let arguments = (ins KG_DescriptorType:$descriptor, KG_SharedType:$slot,
                       Optional<KG_SharedType>:$twin, UnitAttr:$nontemporal);
  let assemblyFormat = [{
    $descriptor `to` $slot attr-dict `:` qualified(type($descriptor)) `,`
    qualified(type($slot)) (`and` $twin^ `:` qualified(type($twin)))?
  }];
}

def KG_LoadToSharedOp : KG_AccessOp<"load_to_shared"> {
  let summary = "Starts loads that land in shared memory";
  let description = [{
    Coordinates are as for `kg.fetch`. Each lane loads 16 bytes at a time, or 4 of
    shorter rows. A wave's land side by side, so the slot's swizzle moves what a
    lane reads. A tensor data mover takes this op for a view with pages, whose
    descriptors could not be kept from one step to the next.
    Nothing may read the slot before a `kg.wait` and then a `kg.barrier`.

    ```mlir
    kg.load_to_shared %w[%n, %k] : !kg.view<bf16>[i32, i32]
        to %slot : !kg.shared<64x64xbf16>
    ```
  }];
  let arguments = !con((ins KG_ViewType:$memory), placeArgs,
                       (ins KG_SharedType:$slot));
  let assemblyFormat = placeFormat # "`to` $slot `:` qualified(type($slot))";
}

def KG_SlotStrideOp : KG_Op<"slot_stride", [Pure]> {
  let summary = "The bytes from one slot of a ring to the next";
  let description = [{
    With it a loop can carry a slot's offset, for `kg.slice` with `in_bytes`,
    and need not multiply. Rings of one length that are allocated one directly
    after another have the same stride.

    ```mlir
    %stride = kg.slot_stride %ring : !kg.shared<2x64x64xbf16>
    ```
  }];
  let arguments = (ins KG_SharedType:$ring);
  let results = (outs I32:$result);
  let assemblyFormat = "$ring attr-dict `:` qualified(type($ring))";
}

def KG_WaitOp : KG_Op<"wait"> {
  let summary = "Waits for all but this wave's newest transfers";
  let description = [{
    ```mlir
    kg.wait pending 3
    ```
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "`pending` $pending attr-dict";
  let hasVerifier = 0;
}

def KG_UniformOp : KG_Op<"uniform", [Pure, SameOperandsAndResultType]> {
  let summary = "Keeps a value in scalar registers";
  let description = [{
    Takes a descriptor, or a tile of `i32` that is the same in all lanes of a
    wave. The compiler may not rebuild the result from its parts.

    ```mlir
    %pinned = kg.uniform %d : !descriptor
    ```
  }];
  let arguments = (ins AnyTypeOf<[KG_DescriptorType, KG_Tile]>:$value);
  let results = (outs AnyTypeOf<[KG_DescriptorType, KG_Tile]>:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

#endif // KERNELGEN_DIALECT_SCHEDULEDOPS_TD
