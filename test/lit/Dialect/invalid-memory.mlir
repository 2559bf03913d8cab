// RUN: %diagnose

#tile = #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>
#column = #kg.layout<registers = [], lanes = [r0, r1, r2, r3, _], waves = []>
#shifted = #kg.layout<registers = [], lanes = [_, r0, r1, r2, r3], waves = []>
!tile = tensor<16x16xf32, #tile>
!rows = tensor<16x1xi32, #column>
!shared = !kg.shared<16x16xf32>
!ring = !kg.shared<2x16x16xf32>

module attributes {kg.target = "gfx1201"} {
  kg.kernel @ring() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = kg.block_id 0
    %s = kg.alloc : !ring
    // expected-error @+1 {{cannot access a whole ring; take a kg.slice}}
    %t = kg.load %s[%i, %i] : !ring[i32, i32] -> !tile
  }
  kg.kernel @indexed_number() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = kg.iota 0 : !rows
    %s = kg.alloc : !shared
    // expected-error @+1 {{needs indices to be i32, and to address a tile}}
    %t = kg.load %s[%i, %i] : !shared[!rows, !rows] -> f32
  }
  kg.kernel @index_layout() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = kg.iota 0 : tensor<16x1xi32, #shifted>
    %j = kg.block_id 0
    %s = kg.alloc : !shared
    // expected-error @+1 {{needs its index to have the layout}}
    %t = kg.load %s[%i, %j] : !shared[tensor<16x1xi32, #shifted>, i32] -> !tile
  }
  kg.kernel @element() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = kg.block_id 0
    %t = kg.iota 0 : !rows
    %s = kg.alloc : !shared
    // expected-error @+1 {{mixes the element types 'f32' and 'i32'}}
    kg.store %t to %s[%i, %i] : !shared[i32, i32] from !rows
  }
  kg.kernel @shared_halves() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = arith.constant 0 : i32
    %t = arith.constant dense<0.0> : tensor<16x16xf16, #tile>
    %s = kg.alloc : !kg.shared<16x16xf16>
    // expected-error @+1 {{adds i32 or f32, or in a view aligned pairs of bf16 or f16 that one thread holds}}
    kg.atomic %t to %s[%i, %i] : !kg.shared<16x16xf16>[i32, i32] from tensor<16x16xf16, #tile>
  }
  kg.kernel @odd_pairs(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["999"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %i = arith.constant 16 : i32
    %odd = arith.constant 17 : i64
    %t = arith.constant dense<0.0> : tensor<16x16xf16, #tile>
    %v = kg.view %x[%odd] extents [%i, %i] stride %odd : !kg.ptr<f16>
    // expected-error @+1 {{aligned pairs}}
    kg.atomic %t to %v[%i, %i] : !kg.view<f16>[i32, i32] from tensor<16x16xf16, #tile>
  }
  kg.kernel @empty_pages(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["999"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %i = arith.constant 16 : i32
    %l = arith.constant 16 : i64
    // expected-error @+1 {{needs pages to have a stride and at least one row}}
    %v = kg.view %x[%l] extents [%i, %i] stride %l pages 0 stride %l : !kg.ptr<f16>
  }
  kg.kernel @written_table(%x: !kg.ptr<i32> {kg.name = "x", kg.shape = ["999"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %i = arith.constant 16 : i32
    %l = arith.constant 16 : i64
    %t = kg.view %x[%l] extents [%i, %i] stride %l : !kg.ptr<i32>
    %r = kg.iota 0 : !rows
    kg.store %r to %t[%i, %i] : !kg.view<i32>[i32, i32] from !rows
    // expected-error @+1 {{a plain view of a tensor that is only read}}
    %v = kg.view %x[%l] extents [%i, %i] stride %l pages 4 stride %l table %t below %i : !kg.ptr<i32>
  }
  kg.kernel @narrow_counter(%x: !kg.ptr<i32> {kg.name = "x", kg.shape = ["999"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %i = arith.constant 16 : i32
    %l = arith.constant 16 : i64
    %v = kg.view %x[%l] extents [%i, %i] stride %l : !kg.ptr<i32>
    // expected-error @+1 {{takes a view of i64, without pages}}
    %last = kg.arrive %i at %v[%i] : !kg.view<i32>
  }
  kg.kernel @many_numbers() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 0 : !rows
    // expected-error @+1 {{takes a 1x1 tile of i32}}
    %n = kg.number %t : !rows
  }
  kg.kernel @slice() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = kg.block_id 0
    %s = kg.alloc : !shared
    // expected-error @+1 {{must take a ring, and yield the type of its slots}}
    %t = kg.slice %s[%i] : !shared -> !shared
  }
}
