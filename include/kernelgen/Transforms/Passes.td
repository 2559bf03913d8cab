//===- Passes.td - Passes within the kg dialect ------------*- tablegen -*-===//

#ifndef KERNELGEN_TRANSFORMS_PASSES_TD
#define KERNELGEN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class KG_KernelPass<string name> : Pass<name, "::kernelgen::kg::KernelOp"> {
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::scf::SCFDialect"];
}

def Expand : Pass<"kg-expand", "::mlir::ModuleOp"> {
  let summary = "Replace a problem op by kernels and plans";
  let description = [{
    Picks the schedules from the target's table, builds a kernel of tile ops for
    each step and schedule, and adds a `kg.plan` for each range of sizes.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}

def SelectExp2 : KG_KernelPass<"kg-select-exp2"> {
  let summary = "Choose between the fast and the guarded exp2";
  let description = [{
    A `kg.exp2` that is marked `fast` becomes `llvm.amdgcn.exp2`, which flushes
    subnormal results, and any other `llvm.exp2`. Only one with `may_flush` is
    ever marked. The choice is this pass's option, else the kernel's `exp2`, else
    the policy's row for the target and the kernel's `exp2_key`, else fast.
  }];
  let options = [Option<"arm", "arm", "std::string", "\"auto\"",
                        "auto, fast or guarded">];
}

def SliceMma : KG_KernelPass<"kg-slice-mma"> {
  let summary = "Feed products from registers, a slice of K at a time";
  let description = [{
    AMD's matrix instructions read registers. A `kg.mma` with a shared operand
    becomes, for each slice of K, 16-byte loads and a product of them.
    Neighbouring products of one left operand take turns, and share its loads.
    Codes that the instruction cannot take go through `kg.unpack`, which is all
    that this pass does on `sm_90a`.
  }];
}

def PipelineStreams : KG_KernelPass<"kg-pipeline-streams"> {
  let summary = "Turn streams into loops that fetch ahead";
  let description = [{
    A `kg.stream` becomes a prologue that starts the first fetches, a loop that
    fetches one step while it computes another, and a drain. Tiles go through
    registers, straight to shared memory or through the tensor data mover, as
    the target's table says. All waits and barriers follow from the number of
    slots. Tiles that a direct load cannot take go through registers.

    On a target with producer waves, the whole kernel becomes a `kg.roles`
    instead. The producer gets a copy of all that the fetches depend on.
  }];
}

def OverlapProducts : KG_KernelPass<"kg-overlap-products"> {
  let summary = "Wait for an asynchronous product as late as possible";
  let description = [{
    Where the matrix unit works on its own, each `kg.mma` becomes `async`, a
    `kg.await` goes before the first use of its result, and the release of the
    slots that it reads goes after that. A loop's last product stays in flight into
    the next trip. Where a trip has other work between two products, two groups of
    waves take turns.
  }];
}

def RouteConverts : KG_KernelPass<"kg-route-converts"> {
  let summary = "Send layout changes between threads through shared memory";
  let description = [{
    A `kg.convert` that moves elements to other threads becomes a store, a
    barrier and a load. One that only renames registers stays, as does one that
    only pools the registers of pairs of lanes.
  }];
}

def LayOutShared : KG_KernelPass<"kg-lay-out-shared"> {
  let summary = "Choose a swizzle for each shared tile";
  let description = [{
    Scores the swizzles that the tile's writer can produce against its accesses
    and the target's banks, and puts the best into its type.
  }];
}

def AllocateShared : KG_KernelPass<"kg-allocate-shared"> {
  let summary = "Give shared tiles their addresses";
  let description = [{
    Also reserves what reductions and scans need to cross waves, and refuses a
    kernel that needs more than the target has.
  }];
}

def HoistDescriptors : KG_KernelPass<"kg-hoist-descriptors"> {
  let summary = "Build descriptors before a loop, and advance them in it";
  let description = [{
    A `kg.descriptor` whose tile moves by the same amount in every iteration is
    built once, for the first, and carried through the loop by `kg.advance`.
    That adds to the address in 64 bits, so it keeps the carry.
  }];
}

def PinSgprs : KG_KernelPass<"kg-pin-sgprs"> {
  let summary = "Keep descriptors and their indices in scalar registers";
  let description = [{
    Puts `kg.uniform` on each gather's indices and valid counts, which were
    loaded by lanes, and on each descriptor that lives across a loop, whose
    constant words LLVM would otherwise be free to rebuild inside it.
  }];
}

#endif // KERNELGEN_TRANSFORMS_PASSES_TD
