//===- ChannelOps.td - Waves with roles --------------------*- tablegen -*-===//
//
// Scheduled ops for targets on which some waves only fetch and the others only
// compute. The two sides meet at channels, which hand over slots in order, so
// neither counts steps and a ring outlives the tile that it was filled for.
//
//===----------------------------------------------------------------------===//

#ifndef KERNELGEN_DIALECT_CHANNELOPS_TD
#define KERNELGEN_DIALECT_CHANNELOPS_TD

include "kernelgen/Dialect/MemoryOps.td"

def KG_RolesOp : KG_Op<"roles", [NoTerminator, SingleBlock, NoRegionArguments,
                                 HasParent<"KernelOp">]> {
  let summary = "Runs a producer beside the kernel's waves";
  let description = [{
    The kernel's own waves run `consumer`. Four more run `producer`, where they
    stand for the first four. It is the kernel's last op.

    ```mlir
    kg.roles producer { ... } consumer { ... }
    ```
  }];
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumer);
  let assemblyFormat = "`producer` $producer `consumer` $consumer attr-dict";
}

def KG_ChannelOp : KG_Op<"channel", [HasParent<"KernelOp">]> {
  let summary = "Guards the slots of rings that are used together";
  let description = [{
    `engine_bytes` is what the copy engine writes to each slot, and `by_lanes`
    says that the producer's lanes write to it too. `kg-allocate-shared` sets
    `offset`.

    ```mlir
    %ch = kg.channel slots 4 {engine_bytes = 49152}
    ```
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntMinValue<1>]>:$slots,
                       DefaultValuedAttr<I64Attr, "0">:$engine_bytes,
                       UnitAttr:$by_lanes, OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<KG_ChannelType, "", [MemAlloc]>:$result);
  let assemblyFormat = "`slots` $slots attr-dict";
  let hasVerifier = 0;
  let extraClassDeclaration = [{
    /// A slot has a barrier for being full, and one for being empty.
    static constexpr int64_t bytesPerSlot = 16;
  }];
}

class KG_HandOverOp<string mnemonic> : KG_Op<mnemonic> {
  let arguments = (ins KG_ChannelType:$channel);
  let assemblyFormat = "$channel attr-dict";
}

def KG_ReserveOp : KG_HandOverOp<"reserve"> {
  let summary = "Waits until the next slot is empty";
  let description = [{
    ```mlir
    %slot = kg.reserve %ch
    ```
  }];
  let results = (outs I32:$slot);
}

def KG_CopyOp : KG_AccessOp<"copy"> {
  let summary = "Starts to copy a tile into the reserved slot";
  let description = [{
    Coordinates are as for `kg.fetch`. With a map the copy engine does it, and
    otherwise the producer's lanes. The engine makes a `common` copy once, for both
    workgroups of a pair. Of a view with pages, each of the producer's waves starts
    a stripe, and the map's tile has the rows of one transfer.

    ```mlir
    kg.copy %w[%n, %k] : !kg.view<bf16>[i32, i32] to %tile : !tile on %ch
        using %map : !kg.tensor_map<!tile>
    ```
  }];
  let arguments = !con((ins KG_ViewType:$memory), placeArgs,
                       (ins KG_SharedType:$slot, KG_ChannelType:$channel,
                            Optional<KG_TensorMapType>:$map, UnitAttr:$common));
  let assemblyFormat = placeFormat # [{
    `to` $slot `:` qualified(type($slot)) `on` $channel
    (`using` $map^ `:` qualified(type($map)))?
  }];
}

def KG_CommitOp : KG_HandOverOp<"commit"> {
  let summary = "Marks the reserved slot full once its copies have landed";
  let description = [{
    ```mlir
    kg.commit %ch
    ```
  }];
}

def KG_AcquireOp : KG_HandOverOp<"acquire"> {
  let summary = "Waits until the next slot is full";
  let description = [{
    ```mlir
    %slot = kg.acquire %ch
    ```
  }];
  let results = (outs I32:$slot);
}

def KG_ReleaseOp : KG_HandOverOp<"release"> {
  let summary = "Gives back the oldest acquired slot";
  let description = [{
    ```mlir
    kg.release %ch
    ```
  }];
}

def KG_AwaitOp : KG_Op<"await", [AllTypesMatch<["values", "results"]>]> {
  let summary = "Waits for all but this wave's newest products";
  let description = [{
    Yields its operands, which may only now be read. Products that directly
    follow each other count as one.

    ```mlir
    %sum = kg.await pending 0 (%started : tensor<64x128xf32, #acc>)
    ```
  }];
  let arguments = (ins Variadic<KG_Tile>:$values,
                       ConfinedAttr<I32Attr, [IntNonNegative]>:$pending);
  let results = (outs Variadic<KG_Tile>:$results);
  let assemblyFormat = [{
    `pending` $pending (`(` $values^ `:` type($values) `)`)? attr-dict
  }];
  let hasVerifier = 0;
}

class KG_TurnOp<string mnemonic> : KG_Op<mnemonic> {
  let assemblyFormat = "attr-dict";
}

def KG_TakeTurnOp : KG_TurnOp<"take_turn"> {
  let summary = "Waits until the other four consumers have passed the turn";
  let description = [{
    Two groups of four waves share the matrix unit. If they take turns at it, each
    does its other work while the other multiplies. The first has the first turn.

    ```mlir
    kg.take_turn
    ```
  }];
}

def KG_PassTurnOp : KG_TurnOp<"pass_turn"> {
  let summary = "Ends the turn that was taken";
  let description = [{
    ```mlir
    kg.pass_turn
    ```
  }];
}

#endif // KERNELGEN_DIALECT_CHANNELOPS_TD
