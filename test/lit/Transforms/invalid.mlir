// RUN: %diagnose --kg-schedule

// expected-error @+1 {{cannot be expanded without a kg.target}}
kg.moe_align {experts = 4, block = 4}

// -----
module attributes {kg.target = "gfx942"} {
  // expected-error @+1 {{must be alone in its module, since a bundle solves one problem}}
  kg.moe_align {experts = 4, block = 4}
  kg.moe_align {experts = 8, block = 4}
}

// -----
module attributes {kg.target = "gfx942"} {
  // expected-error @+1 {{the tile 256x256x256 does not fit gfx942: it needs 262144 bytes of LDS}}
  kg.gemm {type = f16, n = 8, k = 8, schedule = "tile=256x256x256"}
}

// -----
!one = tensor<1x1xf16, #kg.layout<registers = [], lanes = [_, _, _, _, _, _], waves = []>>
module attributes {kg.target = "gfx942"} {
  // expected-error @+1 {{the kernel needs 131072 bytes of LDS, and a workgroup on gfx942 has 65536}}
  kg.kernel @large() attributes {waves = 1 : i32, grid = ["1"]} {
    %i = kg.block_id 0
    %s = kg.alloc : !kg.shared<256x256xf16>
    %t = arith.constant dense<0.0> : !one
    kg.store %t to %s[%i, %i] : !kg.shared<256x256xf16>[i32, i32] from !one
  }
}

// -----
!tile = !kg.shared<16x32xf16>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @deep(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    // expected-error @+1 {{has 3 slots, but this target takes 1 or 2}}
    kg.stream %n slots 3 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      kg.yield
    }
  }
}

// -----
!tile = !kg.shared<16x32xf16>
module attributes {kg.target = "gfx1250"} {
  kg.kernel @shallow(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    // expected-error @+1 {{has 1 slots, but this target takes at least 2}}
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

// -----
!tile = !kg.shared<16x32xf16>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @nested(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    // expected-error @+1 {{cannot hold another stream}}
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      kg.stream %n slots 1 fetch {
      ^bb0(%j: i32):
        %b = kg.fetch %v[%j, %j] : !kg.view<f16>[i32, i32] -> !tile
        kg.yield %b : !tile
      } compute {
      ^bb0(%j: i32, %b: !tile):
        kg.yield
      }
      kg.yield
    }
  }
}

// -----
module attributes {kg.target = "gfx942"} {
  // expected-error @+1 {{exp2 is 'slow'; it must be auto, fast or guarded}}
  kg.kernel @arm() attributes {waves = 1 : i32, grid = ["1"], exp2 = "slow"} {^bb0:}
}

// -----
module attributes {kg.target = "gfx942"} {
  // expected-error @+1 {{attention on gfx942 cannot use the tile 64x64x128: it takes 16 to 512 queries}}
  kg.attention {type = f16, heads = 1, kv_heads = 1, head_dim = 64, schedule = "tile=64x64x128"}
}

// -----
module attributes {kg.target = "gfx942"} {
  // expected-error @+1 {{it takes 32 to 512 queries, 32 to 512 keys, and 32 to 64 columns}}
  kg.attention {type = f16, heads = 1, kv_heads = 1, head_dim = 64, schedule = "tile=128x32x16"}
}

// -----
module attributes {kg.target = "gfx942"} {
  // expected-error @+1 {{attention cannot use 2x2 waves}}
  kg.attention {type = f16, heads = 1, kv_heads = 1, head_dim = 64, schedule = "tile=64x64x64,waves=2x2"}
}

// -----
module attributes {kg.target = "gfx1100"} {
  // expected-error @+1 {{does not fit gfx1100: it needs at least}}
  kg.attention {type = f16, heads = 1, kv_heads = 1, head_dim = 256, schedule = "tile=256x64x256"}
}
