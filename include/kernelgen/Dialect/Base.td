//===- Base.td - The dialect, its attributes and types -----*- tablegen -*-===//

#ifndef KERNELGEN_DIALECT_BASE_TD
#define KERNELGEN_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def KG_Dialect : Dialect {
  let name = "kg";
  let cppNamespace = "::kernelgen::kg";
  let summary = "GPU kernels, from a problem's sizes down to scheduled tiles";
  let description = [{
    The dialect has three phases, and each keeps one invariant.

    - **Problem ops** say what to compute, and nothing of how.
    - **Tile ops** describe one workgroup's dataflow. Every scalar is the same
      in all of its threads, unless a wave's own `kg.any` decides it. Everything else is a tile: a two-dimensional
      `tensor` whose `#kg.layout` says which thread holds each element, so that
      `arith`, `math` and `scf` work on it unchanged.
    - **Scheduled ops** say when data moves. Only passes create them.

    The module's `kg.target` attribute names the GPU.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  // Each operation adds its problem op, from its declaration.
  let isExtensible = 1;
}

class KG_Op<string mnemonic, list<Trait> traits = []>
    : Op<KG_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

def KG_LayoutAttr : AttrDef<KG_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which register, lane and wave hold each element of a tile";
  let description = [{
    Each list names, for the bits of a register, lane or wave number from the
    lowest up, the bit of the row (`r0`, `r1`, ...) or column (`c0`, ...) that
    it selects. `_` selects nothing, so the threads that differ in that bit hold
    copies. Every bit of the tile's shape appears once.

    ```mlir
    // 8x64 elements in two waves of 32: each lane holds 8 neighbours.
    #kg.layout<registers = [c0, c1, c2], lanes = [c3, c4, c5, r0, r1],
               waves = [r2]>
    ```
  }];
  let parameters = (ins "::kernelgen::Layout":$value);
  let hasCustomAssemblyFormat = 1;
}

def KG_SwizzleAttr : AttrDef<KG_Dialect, "Swizzle"> {
  let mnemonic = "swizzle";
  let summary = "How a shared tile avoids bank conflicts";
  let description = [{
    Each row is followed by `padding` unused elements, and its column numbers
    are XORed with `flips[i]` for each bit `i` that is set in the row number.
    With `panel`, the tile is stored as tiles of that many columns in turn.

    ```mlir
    #kg.swizzle<padding = 0, flips = [8, 16, 32]>
    ```
  }];
  let parameters = (ins "int64_t":$padding,
                        OptionalArrayRefParameter<"int64_t">:$flips,
                        DefaultValuedParameter<"int64_t", "0">:$panel);
  let assemblyFormat = [{
    `<` `padding` `=` $padding (`,` `flips` `=` `[` $flips^ `]`)?
    (`panel` `=` $panel^)? `>`
  }];
}

def KG_Combiner : I32EnumAttr<"Combiner", "how two elements combine", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">
]> {
  let cppNamespace = KG_Dialect.cppNamespace;
}

def KG_Exp2KeyAttr : AttrDef<KG_Dialect, "Exp2Key"> {
  let mnemonic = "exp2_key";
  let summary = "What the exp2 policy asks of an attention kernel";
  let description = [{
    Its type, its head width and the fewest keys that it serves.

    ```mlir
    #kg.exp2_key<type = bf16, width = 128, length = 4096>
    ```
  }];
  let parameters = (ins "::mlir::Type":$type, "int64_t":$width,
                        "int64_t":$length);
  let assemblyFormat = "`<` struct(params) `>`";
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

class KG_Type<string name, string typeMnemonic> : TypeDef<KG_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def KG_PointerType : KG_Type<"Pointer", "ptr"> {
  let summary = "pointer to a tensor";
  let description = [{
    A kernel argument: global memory, aligned to 16 bytes or to the argument's
    `kg.alignment`. `!kg.ptr<bf16>`
  }];
  let parameters = (ins "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $elementType `>`";
  let genVerifyDecl = 1;
}

def KG_ViewType : KG_Type<"View", "view"> {
  let summary = "view of global memory";
  let description = [{
    A matrix in global memory, with bounds. `!kg.view<bf16>`
  }];
  let parameters = (ins "::mlir::Type":$elementType);
  let assemblyFormat = "`<` $elementType `>`";
}

def KG_SharedType : KG_Type<"Shared", "shared"> {
  let summary = "shared tile";
  let description = [{
    A tile in the workgroup's shared memory (LDS). With three dimensions it is a
    ring, and the first counts its slots. `kg-lay-out-shared` adds the swizzle.

    ```mlir
    !kg.shared<2x128x64xbf16, #kg.swizzle<padding = 8>>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$dims,
                        "::mlir::Type":$elementType,
                        OptionalParameter<"SwizzleAttr">:$swizzleAttr);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isRing() const { return getDims().size() == 3; }
    int64_t getSlots() const { return isRing() ? getDims().front() : 1; }
    /// The shape of one slot.
    Point getShape() const;
    Swizzle getSwizzle() const;
    int64_t getRowBytes() const;
    int64_t getSlotBytes() const { return getShape()[Row] * getRowBytes(); }
    SharedType getSlotType() const;
    SharedType getRingType(int64_t slots) const;
    /// A tile of the opposite shape, without a swizzle.
    SharedType getTransposedType() const;
    SharedType withSwizzle(const Swizzle &swizzle) const;
  }];
}

def KG_DescriptorType : KG_Type<"Descriptor", "descriptor"> {
  let summary = "transfer descriptor";
  let description = [{
    All that the tensor data mover needs to copy one tile, of which each wave
    copies a stripe of rows. `gather` is the number of indexed rows that one
    transfer takes, or 0. The two flags say that the tile stays inside its view
    along rows and along columns, so that moving it need not change its bounds.

    ```mlir
    !kg.descriptor<!kg.shared<64x128xbf16>, gather = 16, inside = [false, true]>
    ```
  }];
  let parameters = (ins "SharedType":$tile, "unsigned":$gatherRows,
                        "bool":$rowsInside, "bool":$colsInside);
  let assemblyFormat = [{
    `<` qualified($tile) `,` `gather` `=` $gatherRows `,`
    `inside` `=` `[` $rowsInside `,` $colsInside `]` `>`
  }];
  let extraClassDeclaration = [{
    /// How many transfers each wave starts to copy the tile.
    unsigned getTransfers(unsigned waves) const {
      return getGatherRows() ? getTile().getShape()[Row] / waves / getGatherRows()
                             : 1;
    }
  }];
}

def KG_ChannelType : KG_Type<"Channel", "channel"> {
  let summary = "channel";
  let description = [{
    The barriers by which a producer hands ring slots to consumers, in order.
    `!kg.channel`
  }];
}

def KG_TensorMapType : KG_Type<"TensorMap", "tensor_map"> {
  let summary = "tensor map";
  let description = [{
    A kernel argument that tells NVIDIA's copy engine the length and stride of a
    tensor's rows, and the shared tile to copy to. The first two are the
    argument's `kg.shape`, in elements.

    ```mlir
    !kg.tensor_map<!kg.shared<128x64xbf16, #swizzle>>
    ```
  }];
  let parameters = (ins "SharedType":$tile);
  let assemblyFormat = "`<` qualified($tile) `>`";
}

def KG_Tile : Type<CPred<"::kernelgen::kg::isTile($_self)">,
                   "tile (a 2-D tensor with a #kg.layout)",
                   "::mlir::RankedTensorType">;
def KG_Number : AnyTypeOf<[AnySignlessInteger, AnyFloat], "number">;
def KG_TileOrNumber : AnyTypeOf<[KG_Tile, KG_Number]>;
def KG_Coordinate : AnyTypeOf<[I32, KG_Tile]>;
def KG_Memory : AnyTypeOf<[KG_ViewType, KG_SharedType]>;

#endif // KERNELGEN_DIALECT_BASE_TD
