// RUN: kernel-opt %s --kg-pin-sgprs --kg-pin-sgprs | FileCheck %s
// RUN: kernel-opt %s --kg-pin-sgprs --kg-allocate-shared --kg-lower-to-lanes | FileCheck %s --check-prefix=LANES
// RUN: kernel-opt %s --kg-allocate-shared --kg-lower-to-lanes | FileCheck %s --check-prefix=OFF

!tile = !kg.shared<8x32xf16>
!plain = !kg.descriptor<!tile, gather = 0, inside = [true, true]>
!gather = !kg.descriptor<!tile, gather = 8, inside = [true, true]>
!indices = tensor<1x8xi32, #kg.layout<registers = [c0, c1, c2], lanes = [_, _, _, _, _], waves = []>>
!count = tensor<1x1xi32, #kg.layout<registers = [], lanes = [_, _, _, _, _], waves = []>>

module attributes {kg.target = "gfx1250"} {
  // A second run of the pass adds nothing.
  // CHECK-LABEL: @gather
  // CHECK: %[[ROWS:.*]] = kg.load
  // CHECK-NEXT: %[[PINNED_ROWS:.*]] = kg.uniform %[[ROWS]]
  // CHECK-NEXT: %[[COUNT:.*]] = kg.load
  // CHECK-NEXT: %[[PINNED_COUNT:.*]] = kg.uniform %[[COUNT]]
  // CHECK-NEXT: %[[D:.*]] = kg.descriptor %{{.*}}[%[[PINNED_ROWS]], %{{.*}}] valid(%[[PINNED_COUNT]]
  // CHECK-NEXT: %[[PINNED:.*]] = kg.uniform %[[D]]
  // CHECK-NEXT: scf.for
  // CHECK-NEXT: kg.issue %[[PINNED]]
  // CHECK-NOT: kg.uniform

  // Eight indices and a count come from lanes. readfirstlane of a constant would
  // fold away, so the descriptor's own words get an empty asm.
  // LANES: buffer.load
  // LANES-COUNT-9: rocdl.readfirstlane
  // LANES: llvm.inline_asm {{.*}}"", "=s,0"
  // LANES: scf.for
  // LANES-NOT: rocdl.readfirstlane
  // LANES: tensor.load.to.lds

  // Without the pass, nothing is read so.
  // OFF-NOT: rocdl.readfirstlane
  // OFF: tensor.load.to.lds
  kg.kernel @gather(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]},
                    %ids: !kg.ptr<i32> {kg.name = "ids", kg.shape = ["1"]},
                    %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    %w = kg.view %ids[%l] extents [%n, %n] stride %l : !kg.ptr<i32>
    %slot = kg.alloc : !tile
    %rows = kg.load %w[%n, %n] : !kg.view<i32>[i32, i32] -> !indices
    %count = kg.load %w[%n, %n] : !kg.view<i32>[i32, i32] -> !count
    %d = kg.descriptor %v[%rows, %n] valid(%count : !count) : !kg.view<f16>[!indices, i32] -> !gather
    scf.for %i = %n to %n step %n : i32 {
      kg.issue %d to %slot : !gather, !tile
    }
    // This one is used where it is built.
    %once = kg.descriptor %v[%n, %n] : !kg.view<f16>[i32, i32] -> !plain
    kg.issue %once to %slot : !plain, !tile
  }
}
