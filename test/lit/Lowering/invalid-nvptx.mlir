// RUN: %diagnose --kg-lower-to-lanes

!sums = tensor<64x8xf32, #kg.layout<registers = [c0, r3], lanes = [c1, c2, r0, r1, r2], waves = [r4, r5]>>
!a = !kg.shared<64x16xf16>
!b = !kg.shared<8x16xf16>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @never_awaited() attributes {waves = 4 : i32, grid = ["1"], shared_bytes = 4096} {
    %a = kg.alloc {offset = 0} : !a
    %b = kg.alloc {offset = 2048} : !b
    %zero = arith.constant dense<0.0> : !sums
    // expected-error @+1 {{is not awaited; run kg-overlap-products first}}
    %sums = kg.mma %a, %b, %zero : !a, !b, !sums
  }
}

// -----

!sums = tensor<64x8xf32, #kg.layout<registers = [c0, r3], lanes = [c1, c2, r0, r1, r2], waves = [r4, r5]>>
!a = !kg.shared<64x16xf16>
!b = !kg.shared<8x16xf16>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @no_panels() attributes {waves = 4 : i32, grid = ["1"], shared_bytes = 4096} {
    %a = kg.alloc {offset = 0} : !a
    %b = kg.alloc {offset = 2048} : !b
    %zero = arith.constant dense<0.0> : !sums
    // expected-error @+1 {{needs panels; run kg-lay-out-shared first}}
    %sums = kg.mma %a, %b, %zero {async} : !a, !b, !sums
  }
}

// -----

module attributes {kg.target = "sm_90a"} {
  kg.kernel @no_address() attributes {waves = 4 : i32, grid = ["1"]} {
    // expected-error @+1 {{has no address; run kg-allocate-shared first}}
    %channel = kg.channel slots 2
  }
}

// -----

!tile = !kg.shared<64x64xf16>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @unscheduled(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    // expected-error @+1 {{cannot be lowered for this target}}
    kg.stream %n slots 2 fetch {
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

!sums = tensor<64x8xf32, #kg.layout<registers = [c0, r3], lanes = [c1, c2, r0, r1, r2], waves = [r4, r5]>>
!a = !kg.shared<64x16xf16>
!b = tensor<8x16xf16, #kg.layout<registers = [c0, c3], lanes = [c1, c2, r0, r1, r2], waves = [_, _]>>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @second_in_registers() attributes {waves = 4 : i32, grid = ["1"]} {
    %a = kg.alloc : !a
    %b = arith.constant dense<0.0> : !b
    %zero = arith.constant dense<0.0> : !sums
    // expected-error @+1 {{needs b in shared memory, on this target}}
    %sums = kg.mma %a, %b, %zero : !a, !b, !sums
  }
}

// -----

!sums = tensor<16x16xf32, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>>
!a = !kg.shared<16x16xf16>

module attributes {kg.target = "gfx1201"} {
  kg.kernel @async_on_amd() attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !a
    %zero = arith.constant dense<0.0> : !sums
    // expected-error @+1 {{cannot be asynchronous on this target}}
    %sums = kg.mma %a, %a, %zero {async} : !a, !a, !sums
  }
}
