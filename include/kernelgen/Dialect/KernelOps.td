//===- KernelOps.td - Kernels and their launches -----------*- tablegen -*-===//

#ifndef KERNELGEN_DIALECT_KERNELOPS_TD
#define KERNELGEN_DIALECT_KERNELOPS_TD

include "kernelgen/Dialect/Base.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/FunctionInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def KG_KernelOp : KG_Op<"kernel", [FunctionOpInterface, IsolatedFromAbove,
                                   NoTerminator, SingleBlock,
                                   HasParent<"::mlir::ModuleOp">]> {
  let summary = "What one workgroup does";
  let description = [{
    `waves` is the workgroup's size, and `grid` holds one to three expressions
    that count workgroups. `occupancy` asks for at least that many waves on a
    SIMD. Each argument says what the runtime passes for it: a pointer names a
    tensor and gives its shape, and an integer gives an expression. A dimension
    that is a bare name defines that size. A pointer marked `kg.optional` may be
    null, and defines the size `has_NAME` as 0 or 1. One with `kg.strides`, the
    greatest stride of each dimension, need not be contiguous but in its last,
    and defines `NAME_stride0` and so on. `kg.dtype` tells callers that
    `i8` stands for `"u8"`, `"f8e4m3"` or `"f8e4m3fnuz"`. An `f32` is a scalar that
    a call may give by its `kg.name`, and that is otherwise its `kg.default`.

    `kg.role` is `"read"`, `"written"`, `"updated"` or `"workspace"`. Without it,
    [the plan](#kgplan) infers one.

    A tensor with `kg.unless = "OTHER"` is the caller's to give exactly when the
    optional OTHER is absent; otherwise it is workspace. One with
    `kg.optional = "OTHER"` comes exactly when OTHER does. One with `kg.packed`
    lies in the arrangement of that name, in which it has the argument's shape.
    The kernel that writes it so, from the plain tensor of the same name, belongs
    to no plan. Predicates may ask whether a call's weights are `packed`.

    With `paired`, workgroups 2n and 2n + 1 along x start together, and can share
    what they fetch. Both must take the same steps of the same streams. Only
    `sm_90a` has pairs.

    `exp2` and `exp2_key` steer `kg-select-exp2`. `kg-allocate-shared` sets
    `shared_bytes`, and `outbox` and `outbox_cols` where stores can leave through
    shared memory.

    ```mlir
    kg.kernel @scale(
        %x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["rows", "256"]},
        %rows: i32 {kg.value = "rows"})
        attributes {waves = 4 : i32, grid = ["ceildiv(rows, 4)"]} {
      ...
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<FunctionType>:$function_type,
                       OptionalAttr<DictArrayAttr>:$arg_attrs,
                       OptionalAttr<DictArrayAttr>:$res_attrs,
                       I32Attr:$waves, StrArrayAttr:$grid,
                       OptionalAttr<I32Attr>:$occupancy, UnitAttr:$paired,
                       OptionalAttr<StrAttr>:$tile,
                       OptionalAttr<StrAttr>:$schedule,
                       OptionalAttr<StrAttr>:$exp2,
                       OptionalAttr<KG_Exp2KeyAttr>:$exp2_key,
                       OptionalAttr<I64Attr>:$shared_bytes,
                       OptionalAttr<I64Attr>:$outbox,
                       OptionalAttr<I64Attr>:$outbox_cols);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral nameKey = "kg.name";
    static constexpr ::llvm::StringLiteral shapeKey = "kg.shape";
    static constexpr ::llvm::StringLiteral optionalKey = "kg.optional";
    static constexpr ::llvm::StringLiteral stridesKey = "kg.strides";
    static constexpr ::llvm::StringLiteral alignmentKey = "kg.alignment";
    static constexpr ::llvm::StringLiteral valueKey = "kg.value";
    static constexpr ::llvm::StringLiteral dtypeKey = "kg.dtype";
    static constexpr ::llvm::StringLiteral unlessKey = "kg.unless";
    static constexpr ::llvm::StringLiteral packedKey = "kg.packed";
    static constexpr ::llvm::StringLiteral roleKey = "kg.role";
    static constexpr ::llvm::StringLiteral defaultKey = "kg.default";

    /// Of a pointer argument, in bytes.
    int64_t getAlignment(unsigned index);
    /// Those of `waves`, and of the producer if there is one.
    unsigned getThreads();

    ::mlir::Region *getCallableRegion() { return &getBodyRegion(); }
    ::llvm::ArrayRef<::mlir::Type> getArgumentTypes() {
      return getFunctionType().getInputs();
    }
    ::llvm::ArrayRef<::mlir::Type> getResultTypes() { return {}; }
  }];
}

def KG_PlanOp : KG_Op<"plan", [HasParent<"::mlir::ModuleOp">,
                       DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "One variant: kernels that run in order";
  let description = [{
    The first plan whose predicate holds serves a call. A module without plans
    runs all of its kernels. Of the tensors that have no `kg.role`, one that the
    launches read before they write it is an input; one that they write last is an
    output; one that they write and then read is workspace.

    ```mlir
    kg.plan "decode" when "tokens <= 64" launches [@align, @stage1, @stage2]
    ```
  }];
  let arguments = (ins StrAttr:$name, StrAttr:$predicate,
                       FlatSymbolRefArrayAttr:$kernels,
                       DefaultValuedStrAttr<StrAttr, "">:$reason,
                       DefaultValuedAttr<I64Attr, "0">:$tile_rows);
  let assemblyFormat = "$name `when` $predicate `launches` $kernels attr-dict";
}

def KG_SizeOp : KG_Op<"size", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Limits a run-time size";
  let description = [{
    The runtime refuses a call whose size is greater. Without this op the limit
    is 2^31 - 1.

    ```mlir
    kg.size "tokens" max 65535
    ```
  }];
  let arguments = (ins StrAttr:$name, I64Attr:$max);
  let assemblyFormat = "$name `max` $max attr-dict";
}

def KG_BlockIdOp : KG_Op<"block_id", [Pure]> {
  let summary = "The workgroup's position in the grid";
  let description = [{
    ```mlir
    %x = kg.block_id 0
    ```
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntMinValue<0>,
                                              IntMaxValue<2>]>:$dimension);
  let results = (outs I32:$result);
  let assemblyFormat = "$dimension attr-dict";
  let hasVerifier = 0;
}

def KG_AssumeOp : KG_Op<"assume", [Pure, SameOperandsAndResultType]> {
  let summary = "Promises facts about a run-time integer";
  let description = [{
    Yields its operand, which must be a multiple of `multiple_of` and lie from 0
    to `max`. Multiples widen accesses, and bounds shorten addresses.

    ```mlir
    %rows = kg.assume %tokens {max = 65535} : i32
    ```
  }];
  let arguments = (ins AnyTypeOf<[I32, I64]>:$value,
                       DefaultValuedAttr<I64Attr, "1">:$multiple_of,
                       OptionalAttr<I64Attr>:$max);
  let results = (outs AnyTypeOf<[I32, I64]>:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

#endif // KERNELGEN_DIALECT_KERNELOPS_TD
