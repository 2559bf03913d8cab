// RUN: sed 's/ARCH/gfx1201/; s/SLOTS/1/' %s | kernel-opt --kg-pipeline-streams | FileCheck %s --check-prefixes=LANES,ONE
// RUN: sed 's/ARCH/gfx1201/; s/SLOTS/2/' %s | kernel-opt --kg-pipeline-streams | FileCheck %s --check-prefixes=LANES,TWO
// RUN: sed 's/ARCH/gfx1250/; s/SLOTS/3/' %s | kernel-opt --kg-pipeline-streams | FileCheck %s --check-prefix=MOVER

// Only the ragged first step checks its bounds. In the loop, the next tile is in
// flight while this one is multiplied. One slot needs a second barrier.
// LANES: kg.alloc : !kg.shared<{{1|2}}x16x32xf16>
// LANES: scf.if
// LANES: %[[FIRST:.*]] = kg.load %{{.*}}] : !kg.view
// LANES: kg.store %[[FIRST]]
// LANES: scf.for
// LANES: %[[NEXT:.*]] = kg.load {{.*}} {cols_inside} : !kg.view
// LANES-NEXT: kg.barrier
// LANES: kg.mma
// ONE-NEXT: kg.barrier
// TWO-NOT: kg.barrier
// LANES: kg.store %[[NEXT]]
// LANES: scf.yield
// LANES: kg.barrier
// LANES-NOT: !kg.view
// LANES: kg.mma

// Two of three slots are in flight. The drain waits for one, then for none.
// MOVER: kg.alloc : !kg.shared<3x16x32xf16>
// MOVER: kg.issue {{.*}} inside = [false, false]
// MOVER: kg.issue {{.*}} inside = [false, true]
// MOVER: scf.for
// MOVER: kg.wait pending 1
// MOVER-NEXT: kg.barrier
// MOVER: kg.issue
// MOVER: kg.mma
// MOVER-NEXT: scf.yield
// MOVER: kg.wait pending 1
// MOVER-NEXT: kg.barrier
// MOVER-NOT: kg.issue
// MOVER: kg.wait pending 0
// MOVER-NEXT: kg.barrier
// MOVER: kg.mma

!sums = tensor<16x16xf32, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>>
!tile = !kg.shared<16x32xf16>

module attributes {kg.target = "ARCH"} {
  kg.kernel @stream(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["n", "n"]},
                    %n: i32 {kg.value = "n"}, %stride: i64 {kg.value = "n"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%stride] extents [%n, %n] stride %stride : !kg.ptr<f16>
    %zero = arith.constant dense<0.0> : !sums
    %sum = kg.stream %n slots SLOTS ragged carrying(%zero : !sums) fetch {
    ^bb0(%step: i32):
      %a = kg.fetch %v[%n, %step] {cols_inside} : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%step: i32, %a: !tile, %so_far: !sums):
      %next = kg.mma %a, %a, %so_far : !tile, !tile, !sums
      kg.yield %next : !sums
    } -> !sums
  }
}
