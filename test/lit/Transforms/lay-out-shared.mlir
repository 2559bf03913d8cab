// RUN: kernel-opt %s --kg-lay-out-shared --mlir-print-local-scope | FileCheck %s

#by_row = #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, r4], waves = []>
!read = tensor<32x8xf16, #by_row>
!rows = tensor<32x1xi32, #kg.layout<registers = [], lanes = [r0, r1, r2, r3, r4], waves = []>>
!tile = !kg.shared<32x128xf16>
!ring = !kg.shared<2x32x128xf16>
!given = !kg.shared<32x128xf16, #kg.swizzle<padding = 64>>
!descriptor = !kg.descriptor<!tile, gather = 0, inside = [true, true]>

module attributes {kg.target = "gfx1250"} {
  // Sixteen rows are read together, and all start in one bank.
  // CHECK-LABEL: @lanes_flip
  // CHECK: kg.alloc : !kg.shared<2x32x128xf16, [[FLIPS:#kg.swizzle<padding = 0, flips = \[8, 16, 32, 64\]>]]>
  // CHECK: kg.load {{.*}} !kg.shared<32x128xf16, [[FLIPS]]>
  kg.kernel @lanes_flip(%i: i32 {kg.value = "0"}) attributes {waves = 1 : i32, grid = ["1"]} {
    %ring = kg.alloc : !ring
    %s = kg.slice %ring[%i] : !ring -> !tile
    %t = kg.load %s[%i, %i] : !tile[i32, i32] -> !read
  }

  // CHECK-LABEL: @the_mover_pads
  // CHECK: kg.descriptor {{.*}} -> !kg.descriptor<!kg.shared<32x128xf16, #kg.swizzle<padding = 8>>
  // CHECK: kg.alloc : !kg.shared<32x128xf16, #kg.swizzle<padding = 8>>
  kg.kernel @the_mover_pads(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]},
                            %i: i32 {kg.value = "0"}, %l: i64 {kg.value = "0"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%i, %i] stride %l : !kg.ptr<f16>
    %d = kg.descriptor %v[%i, %i] : !kg.view<f16>[i32, i32] -> !descriptor
    %s = kg.alloc : !tile
    kg.issue %d to %s : !descriptor, !tile
    %t = kg.load %s[%i, %i] : !tile[i32, i32] -> !read
  }

  // CHECK-LABEL: @left_alone
  // CHECK: kg.alloc : !kg.shared<32x128xf16, #kg.swizzle<padding = 64>>
  // CHECK: kg.alloc : !kg.shared<32x128xf16>
  kg.kernel @left_alone(%i: i32 {kg.value = "0"}) attributes {waves = 1 : i32, grid = ["1"]} {
    %given = kg.alloc : !given
    %t = kg.load %given[%i, %i] : !given[i32, i32] -> !read
    %indexed = kg.alloc : !tile
    %rows = kg.iota 0 : !rows
    %u = kg.load %indexed[%rows, %i] : !tile[!rows, i32] -> !read
  }
}
