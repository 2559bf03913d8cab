// No LICM runs here: what leaves the loop, this pass moved.
// RUN: kernel-opt %s --kg-hoist-descriptors | FileCheck %s

!tile = !kg.shared<16x32xf16>
!descriptor = !kg.descriptor<!tile, gather = 0, inside = [true, true]>

module attributes {kg.target = "gfx1250"} {
  // The tile starts at column 32 * 2 + 32, and each trip adds 32 * 2.
  // CHECK-LABEL: @linear
  // CHECK: %[[FIRST:.*]] = kg.descriptor %{{.*}}[%arg1, %c96_i32]
  // CHECK: scf.for {{.*}} iter_args(%[[D:.*]] = %[[FIRST]])
  // CHECK-NOT: = kg.descriptor
  // CHECK: kg.issue %[[D]]
  // CHECK: %[[NEXT:.*]] = kg.advance %[[D]] by[%c0_i32{{.*}}, %c64_i32{{.*}}]
  // CHECK-NEXT: scf.yield %[[NEXT]]
  kg.kernel @linear(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]},
                    %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %two = arith.constant 2 : i32
    %width = arith.constant 32 : i32
    %slot = kg.alloc : !tile
    scf.for %i = %two to %n step %two : i32 {
      %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
      %start = arith.muli %i, %width : i32
      %col = arith.addi %start, %width : i32
      %d = kg.descriptor %v[%n, %col] : !kg.view<f16>[i32, i32] -> !descriptor
      kg.issue %d to %slot : !descriptor, !tile
    }
  }

  // A fixed one only leaves. One that moves by i * i must stay.
  // CHECK-LABEL: @fixed_and_quadratic
  // CHECK: %[[FIXED:.*]] = kg.descriptor %{{.*}}[%arg1, %arg1]
  // CHECK-NEXT: scf.for %{{.*}} step %arg1 : i32 {
  // CHECK: kg.issue %[[FIXED]]
  // CHECK: = kg.descriptor
  // CHECK-NOT: kg.advance
  kg.kernel @fixed_and_quadratic(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]},
                                 %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    %slot = kg.alloc : !tile
    scf.for %i = %n to %n step %n : i32 {
      %fixed = kg.descriptor %v[%n, %n] : !kg.view<f16>[i32, i32] -> !descriptor
      kg.issue %fixed to %slot : !descriptor, !tile
      %square = arith.muli %i, %i : i32
      %d = kg.descriptor %v[%n, %square] : !kg.view<f16>[i32, i32] -> !descriptor
      kg.issue %d to %slot : !descriptor, !tile
    }
  }

  // CHECK-LABEL: @nested
  // CHECK: = kg.descriptor
  // CHECK: scf.for {{.*}} iter_args(%[[OUTER:.*]] = %{{.*}}) ->
  // CHECK-NOT: = kg.descriptor
  // CHECK: scf.for {{.*}} iter_args(%[[INNER:.*]] = %[[OUTER]])
  // CHECK-NOT: = kg.descriptor
  // CHECK: kg.advance %[[INNER]]
  // CHECK: kg.advance %[[OUTER]]
  kg.kernel @nested(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]},
                    %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    %slot = kg.alloc : !tile
    scf.for %i = %n to %n step %n : i32 {
      scf.for %j = %n to %n step %n : i32 {
        %d = kg.descriptor %v[%i, %j] : !kg.view<f16>[i32, i32] -> !descriptor
        kg.issue %d to %slot : !descriptor, !tile
      }
    }
  }
}
