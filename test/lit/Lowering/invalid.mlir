// RUN: %diagnose --kg-lower-to-lanes

module attributes {kg.target = "gfx1201"} {
  kg.kernel @unallocated() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{has no address; run kg-allocate-shared first}}
    %s = kg.alloc : !kg.shared<16x16xf16>
  }
}

// -----
!row = tensor<1x32xi32, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4], waves = []>>
!reversed = tensor<1x32xi32, #kg.layout<registers = [], lanes = [c4, c3, c2, c1, c0], waves = []>>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @unrouted() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 1 : !row
    // expected-error @+1 {{crosses threads; run kg-route-converts first}}
    %u = kg.convert %t : !row -> !reversed
  }
}

// -----
module attributes {kg.target = "gfx1201"} {
  kg.kernel @table() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{of a tile must be a splat}}
    %t = arith.constant dense<[[1, 2]]>
        : tensor<1x2xi32, #kg.layout<registers = [c0], lanes = [_, _, _, _, _], waves = []>>
  }
}

// -----
!sums = tensor<16x16xf32, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>>
!tile = !kg.shared<16x16xf16>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @unsliced() attributes {waves = 1 : i32, grid = ["1"], shared_bytes = 512} {
    %a = kg.alloc {offset = 0} : !tile
    %zero = arith.constant dense<0.0> : !sums
    // expected-error @+1 {{reads shared memory; run kg-slice-mma first}}
    %c = kg.mma %a, %a, %zero : !tile, !tile, !sums
  }
}

// -----
!tile = !kg.shared<16x32xf16>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @unscheduled(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    // expected-error @+1 {{cannot be lowered before it is scheduled}}
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      kg.yield
    }
  }
}
