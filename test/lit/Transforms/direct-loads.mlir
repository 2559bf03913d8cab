// RUN: sed 's/STRIDE/4096/' %s | kernel-opt --kg-pipeline-streams | FileCheck %s --check-prefix=DIRECT
// RUN: sed 's/STRIDE/4100/' %s | kernel-opt --kg-pipeline-streams | FileCheck %s --check-prefix=LANES

// A tile takes two loads, and one tile stays in flight past each wait. The loop
// carries offsets, so that it multiplies none.
// DIRECT: %[[RING:.*]] = kg.alloc : !kg.shared<3x16x64xf16>
// DIRECT-COUNT-2: kg.load_to_shared
// DIRECT: kg.slot_stride %[[RING]]
// DIRECT: scf.for
// DIRECT: kg.wait pending 2
// DIRECT-NEXT: kg.barrier
// DIRECT: %[[FREE:.*]] = kg.slice {{.*}} {in_bytes}
// DIRECT-NEXT: kg.load_to_shared {{.*}} to %[[FREE]]
// DIRECT: kg.mma
// DIRECT-NEXT: scf.yield
// DIRECT: kg.wait pending 2
// DIRECT: kg.wait pending 0

// Rows that do not start at multiples of 16 bytes go through registers.
// LANES: kg.alloc : !kg.shared<2x16x64xf16>
// LANES-NOT: kg.load_to_shared
// LANES: kg.store
// LANES-NOT: kg.wait

!sums = tensor<16x16xf32, #kg.layout<registers = [c0, c1], lanes = [r0, r1, r2, r3, c2, c3], waves = []>>
!tile = !kg.shared<16x64xf16>

module attributes {kg.target = "gfx950"} {
  kg.kernel @stream(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["n", "STRIDE"]},
                    %n: i32 {kg.value = "n"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %start = arith.constant 0 : i64
    %stride = arith.constant STRIDE : i64
    %depth = arith.constant 64 : i32
    %cols = arith.constant 4096 : i32
    %v = kg.view %x[%start] extents [%n, %cols] stride %stride : !kg.ptr<f16>
    %zero = arith.constant dense<0.0> : !sums
    %sum = kg.stream %n slots 3 carrying(%zero : !sums) fetch {
    ^bb0(%step: i32):
      %col = arith.muli %step, %depth : i32
      %a = kg.fetch %v[%n, %col] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%step: i32, %a: !tile, %so_far: !sums):
      %next = kg.mma %a, %a, %so_far : !tile, !tile, !sums
      kg.yield %next : !sums
    } -> !sums
  }
}
