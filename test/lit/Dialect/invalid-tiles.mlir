// RUN: %diagnose

#tile = #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>
#other = #kg.layout<registers = [r0, r1, r2], lanes = [c0, c1, c2, c3, r3], waves = []>
#column = #kg.layout<registers = [], lanes = [r0, r1, r2, r3, _], waves = []>
#shifted = #kg.layout<registers = [], lanes = [_, r0, r1, r2, r3], waves = []>
#half = #kg.layout<registers = [c0, c1], lanes = [r0, r1, r2, r3, c2], waves = []>
!tile = tensor<16x16xf32, #tile>
!square = !kg.shared<16x16xf16>

module attributes {kg.target = "gfx1201"} {
  kg.kernel @iota() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{yields a tile of i32}}
    %t = kg.iota 0 : !tile
  }
  kg.kernel @broadcast_extent() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : tensor<16x8xf32, #half>
    // expected-error @+1 {{needs each extent of its source to be 1 or that of the whole tile}}
    %u = kg.broadcast %t : tensor<16x8xf32, #half> -> !tile
  }
  kg.kernel @broadcast_layout() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : tensor<16x1xf32, #shifted>
    // expected-error @+1 {{needs its source to have the layout #kg.layout<registers = [], lanes = [r0, r1, r2, r3, _], waves = []>}}
    %u = kg.broadcast %t : tensor<16x1xf32, #shifted> -> !tile
  }
  kg.kernel @broadcast_element() attributes {waves = 1 : i32, grid = ["1"]} {
    %x = kg.block_id 0
    // expected-error @+1 {{mixes the element types 'i32' and 'f32'}}
    %t = kg.broadcast %x : i32 -> !tile
  }
  kg.kernel @reshape_count() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{must keep the number of elements}}
    %u = kg.reshape %t : !tile -> tensor<16x8xf32, #half>
  }
  kg.kernel @reshape_moves() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{needs its result to have the layout #kg.layout<registers = [c0, c1, c2]}}
    %u = kg.reshape %t : !tile -> tensor<16x16xf32, #other>
  }
  kg.kernel @convert_shape() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{must keep the shape}}
    %u = kg.convert %t : !tile -> tensor<16x8xf32, #half>
  }
  kg.kernel @convert_mask() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<true> : tensor<16x16xi1, #tile>
    // expected-error @+1 {{moves bf16, f16, f32, i8, i32 or i64}}
    %u = kg.convert %t : tensor<16x16xi1, #tile> -> tensor<16x16xi1, #other>
  }
  kg.kernel @convert_element() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{mixes the element types 'f32' and 'f16'}}
    %u = kg.convert %t : !tile -> tensor<16x16xf16, #other>
  }
  kg.kernel @reduce_element() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : tensor<16x16xf16, #tile>
    // expected-error @+1 {{takes i32 or f32, not 'f16'}}
    %u = kg.reduce add %t along 1 : tensor<16x16xf16, #tile> -> tensor<16x1xf16, #column>
  }
  kg.kernel @reduce_layout() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{needs its result to have the layout #kg.layout<registers = [], lanes = [r0, r1, r2, r3, _]}}
    %u = kg.reduce add %t along 1 : !tile -> tensor<16x1xf32, #shifted>
  }
  kg.kernel @scan_element() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0> : tensor<16x16xi64, #tile>
    // expected-error @+1 {{takes i32 or f32, not 'i64'}}
    %u = kg.scan %t along 1 : tensor<16x16xi64, #tile>
  }
  kg.kernel @scan_waves() attributes {waves = 2 : i32, grid = ["1"]} {
    %t = kg.iota 1 : tensor<1x64xi32, #kg.layout<registers = [], lanes = [c1, c2, c3, c4, c5], waves = [c0]>>
    // expected-error @+1 {{needs waves to take the axis's highest bits, in order}}
    %u = kg.scan %t along 1 : tensor<1x64xi32, #kg.layout<registers = [], lanes = [c1, c2, c3, c4, c5], waves = [c0]>>
  }
  kg.kernel @exp2() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : tensor<16x16xf16, #tile>
    // expected-error @+1 {{takes a tile of f32}}
    %u = kg.exp2 %t : tensor<16x16xf16, #tile>
  }
  kg.kernel @fast_exp2() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{can be fast only with may_flush}}
    %u = kg.exp2 %t {fast} : !tile
  }
  kg.kernel @rescale() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{takes a tile of f32, and a column of f32}}
    %u = kg.rescale %t by %t : !tile, !tile
  }
  kg.kernel @transpose_kind() attributes {waves = 1 : i32, grid = ["1"]} {
    %s = kg.alloc : !kg.shared<16x32xf16>
    // expected-error @+1 {{must yield a tile of a tile, or of one shared tile another with the opposite shape}}
    %t = kg.transpose %s : !kg.shared<16x32xf16> -> !square
  }
  kg.kernel @transpose_written() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = kg.block_id 0
    %s = kg.alloc : !square
    // expected-error @+1 {{of a shared tile can only be loaded or multiplied}}
    %t = kg.transpose %s : !square -> !square
    %u = arith.constant dense<0.0> : tensor<16x16xf16, #tile>
    kg.store %u to %t[%i, %i] : !square[i32, i32] from tensor<16x16xf16, #tile>
  }
  kg.kernel @extract_origin() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{needs a part inside the tile, at a multiple of its own shape}}
    %u = kg.extract %t[0, 4] : !tile -> tensor<16x8xf32, #half>
  }
  kg.kernel @extract_lanes() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{takes a part that only some threads hold}}
    %u = kg.extract %t[0, 8] : !tile -> tensor<16x8xf32, #half>
  }

  kg.kernel @mma_ring() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !kg.shared<2x16x16xf16>
    %c = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{cannot multiply a whole ring; take a kg.slice}}
    %d = kg.mma %a, %a, %c : !kg.shared<2x16x16xf16>, !kg.shared<2x16x16xf16>, !tile
  }
  kg.kernel @mma_shapes() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !kg.shared<32x16xf16>
    %c = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{needs the shapes a[M,K], b[N,K] and accumulator[M,N]}}
    %d = kg.mma %a, %a, %c : !kg.shared<32x16xf16>, !kg.shared<32x16xf16>, !tile
  }
  kg.kernel @mma_element() attributes {waves = 1 : i32, grid = ["1"]} {
    %c = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{multiplies bf16, f16 or i8}}
    %d = kg.mma %c, %c, %c : !tile, !tile, !tile
  }
  kg.kernel @mma_mixed() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !square
    %b = kg.alloc : !kg.shared<16x16xbf16>
    %c = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{mixes the element types 'f16' and 'bf16'}}
    %d = kg.mma %a, %b, %c : !square, !kg.shared<16x16xbf16>, !tile
  }
  kg.kernel @mma_accumulator() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !square
    %c = arith.constant dense<0.0> : tensor<16x16xf32, #other>
    // expected-error @+1 {{the layout is #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>}}
    %d = kg.mma %a, %a, %c : !square, !square, tensor<16x16xf32, #other>
  }
  kg.kernel @mma_depth() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !kg.shared<16x8xf16>
    %c = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{has K = 8, but needs at least 16}}
    %d = kg.mma %a, %a, %c : !kg.shared<16x8xf16>, !kg.shared<16x8xf16>, !tile
  }
  kg.kernel @mma_operand() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = arith.constant dense<0.0> : tensor<16x16xf16, #tile>
    %b = arith.constant dense<0.0> : tensor<16x16xf16, #other>
    %c = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{needs b to have the layout #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3]}}
    %d = kg.mma %a, %b, %c : tensor<16x16xf16, #tile>, tensor<16x16xf16, #other>, !tile
  }
}

// -----

!tile = tensor<1x1xf32, #kg.layout<registers = [], lanes = [], waves = []>>
%c = arith.constant dense<0.0> : !tile
// expected-error @+1 {{must be inside a kernel}}
%d = kg.mma %c, %c, %c : !tile, !tile, !tile

// -----

module attributes {kg.target = "gfx1201"} {
  kg.kernel @vote() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 1 : tensor<1x32xi32, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4], waves = []>>
    // expected-error @+1 {{takes a tile of i1}}
    %some = kg.any %t : tensor<1x32xi32, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4], waves = []>>
  }
  kg.kernel @scrub() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !kg.shared<16x8xf32>
    // expected-error @+1 {{takes one tile of at least 8 bf16 or f16}}
    kg.scrub %a : !kg.shared<16x8xf32>
  }
}
