// RUN: kernel-opt %s --kg-route-converts | FileCheck %s

!rows = tensor<16x16xi32, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>>
!renamed = tensor<16x16xi32, #kg.layout<registers = [c2, c0, c1], lanes = [r0, r1, r2, r3, c3], waves = []>>
!pooled = tensor<16x16xi32, #kg.layout<registers = [c0, c1, c2, c3], lanes = [r0, r1, r2, r3, _], waves = []>>
!columns = tensor<16x16xi32, #kg.layout<registers = [r0, r1, r2], lanes = [c0, c1, c2, c3, r3], waves = []>>

module attributes {kg.target = "gfx1201"} {
  // CHECK-LABEL: @within_threads
  // CHECK-NEXT: kg.iota
  // CHECK-NEXT: kg.convert
  kg.kernel @within_threads() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 0 : !rows
    %u = kg.convert %t : !rows -> !renamed
  }

  // CHECK-LABEL: @between_pairs_of_lanes
  // CHECK-NEXT: kg.iota
  // CHECK-NEXT: kg.convert
  kg.kernel @between_pairs_of_lanes() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 0 : !rows
    %u = kg.convert %t : !rows -> !pooled
  }

  // CHECK-LABEL: @between_threads
  // CHECK: %[[S:.*]] = kg.alloc : !kg.shared<16x16xi32>
  // CHECK-NOT: kg.barrier
  // CHECK: kg.store %0 to %[[S]]
  // CHECK-NEXT: kg.barrier
  // CHECK: kg.load %[[S]]
  // CHECK-NOT: kg.convert
  kg.kernel @between_threads() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 0 : !rows
    %u = kg.convert %t : !rows -> !columns
  }

  // The last trip's readers must be done before the store.
  // CHECK-LABEL: @in_a_loop
  // CHECK: kg.barrier
  // CHECK: kg.store
  // CHECK-NEXT: kg.barrier
  kg.kernel @in_a_loop(%n: i32 {kg.value = "2"}) attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 0 : !rows
    scf.for %i = %n to %n step %n : i32 {
      %u = kg.convert %t : !rows -> !columns
    }
  }
}
