// RUN: %diagnose

!view = !kg.view<f16>
!tile = !kg.shared<16x32xf16>
!rows = tensor<16x1xi32, #kg.layout<registers = [r0, r1, r2, r3], lanes = [_, _, _, _, _, _], waves = []>>

module attributes {kg.target = "gfx942"} {
  kg.kernel @target(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %slot = kg.alloc : !tile
    // expected-error @+1 {{needs a kernel on a target whose loads can land in shared memory}}
    kg.load_to_shared %v[%n, %n] : !view[i32, i32] to %slot : !tile
  }
  kg.kernel @stride() attributes {waves = 1 : i32, grid = ["1"]} {
    %slot = kg.alloc : !tile
    // expected-error @+1 {{must take a ring}}
    %stride = kg.slot_stride %slot : !tile
  }
}

module attributes {kg.target = "gfx950"} {
  kg.kernel @padding(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %slot = kg.alloc : !kg.shared<16x32xf16, #kg.swizzle<padding = 8, flips = [8]>>
    // expected-error @+1 {{needs one slot, with no padding, no panels and no flips of less than a lane loads}}
    kg.load_to_shared %v[%n, %n] : !view[i32, i32] to %slot : !kg.shared<16x32xf16, #kg.swizzle<padding = 8, flips = [8]>>
  }
  kg.kernel @unaligned(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %slot = kg.alloc : !tile
    // expected-error @+1 {{needs aligned runs of 16 bytes, or in shorter rows of 4, which are known to lie within 2 GiB}}
    kg.load_to_shared %v[%n, %n] : !view[i32, i32] to %slot : !tile
  }
  kg.kernel @indices(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %n = arith.constant 64 : i32
    %s = arith.constant 64 : i64
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %rows = kg.iota 0 : !rows
    %slot = kg.alloc : !tile
    // expected-error @+1 {{needs indices of type}}
    kg.load_to_shared %v[%rows, %n] : !view[!rows, i32] to %slot : !tile
  }
  kg.kernel @element(%x: !kg.ptr<bf16> {kg.name = "x", kg.shape = ["1"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %n = arith.constant 64 : i32
    %s = arith.constant 64 : i64
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<bf16>
    %slot = kg.alloc : !tile
    // expected-error @+1 {{mixes the element types 'bf16' and 'f16'}}
    kg.load_to_shared %v[%n, %n] : !kg.view<bf16>[i32, i32] to %slot : !tile
  }
}
