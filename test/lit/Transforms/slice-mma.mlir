// RUN: kernel-opt %s --kg-slice-mma | FileCheck %s

!sums = tensor<16x16xf32, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>>
!tile = !kg.shared<16x32xf16>

module attributes {kg.target = "gfx1201"} {
  // Two products of one left operand take turns, and read it once.
  // CHECK-LABEL: @shared_left
  // CHECK: %[[A:.*]] = kg.alloc
  // CHECK: %[[B:.*]] = kg.alloc
  // CHECK: %[[C:.*]] = kg.alloc
  // CHECK: %[[A0:.*]] = kg.load %[[A]][%{{.*}}, %c0_i32{{.*}} -> tensor<16x16xf16
  // CHECK: %[[B0:.*]] = kg.load %[[B]]
  // CHECK: %[[C0:.*]] = kg.load %[[C]]
  // CHECK: %[[AB:.*]] = kg.mma %[[A0]], %[[B0]], %cst
  // CHECK: %[[AC:.*]] = kg.mma %[[A0]], %[[C0]], %cst
  // CHECK: %[[A1:.*]] = kg.load %[[A]][%{{.*}}, %c16_i32
  // CHECK: kg.mma %[[A1]], %{{.*}}, %[[AB]]
  // CHECK: kg.mma %[[A1]], %{{.*}}, %[[AC]]
  // CHECK-NOT: kg.mma
  kg.kernel @shared_left() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !tile
    %b = kg.alloc : !tile
    %c = kg.alloc : !tile
    %zero = arith.constant dense<0.0> : !sums
    %ab = kg.mma %a, %b, %zero : !tile, !tile, !sums
    %ac = kg.mma %a, %c, %zero : !tile, !tile, !sums
  }

  // CHECK-LABEL: @read_ahead
  // CHECK-NOT: kg.mma
  // CHECK-COUNT-4: kg.load
  // CHECK-NEXT: kg.mma
  // CHECK-NEXT: kg.phase
  // CHECK-NEXT: kg.mma
  kg.kernel @read_ahead() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !tile
    %b = kg.alloc : !tile
    %zero = arith.constant dense<0.0> : !sums
    %ab = kg.mma %a, %b, %zero {read_ahead} : !tile, !tile, !sums
  }
}
