// Each kernel is verified by itself, so one module can hold many faults.
// RUN: %diagnose

// expected-error @+1 {{needs its module to name a target, as in kg.target = "gfx942"}}
kg.kernel @no_target() attributes {waves = 1 : i32, grid = ["1"]} {^bb0:}

// -----

#lanes = #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4], waves = []>

module attributes {kg.target = "gfx1201"} {
  // expected-error @+1 {{has 3 waves; it must have a power of two up to 32}}
  kg.kernel @odd() attributes {waves = 3 : i32, grid = ["1"]} {^bb0:}
  // expected-error @+1 {{has 64 waves}}
  kg.kernel @many() attributes {waves = 64 : i32, grid = ["1"]} {^bb0:}
  // expected-error @+1 {{needs a grid of one to three dimensions}}
  kg.kernel @no_grid() attributes {waves = 1 : i32, grid = []} {^bb0:}
  // expected-error @+1 {{needs an occupancy of at least 1}}
  kg.kernel @idle() attributes {waves = 1 : i32, grid = ["1"], occupancy = 0 : i32} {^bb0:}
  // expected-error @+1 {{cannot be paired on this target}}
  kg.kernel @pair() attributes {waves = 1 : i32, grid = ["2"], paired} {^bb0:}
  // expected-error @+1 {{cannot return values}}
  kg.kernel @returns() -> i32 attributes {waves = 1 : i32, grid = ["1"]} {^bb0:}
  // expected-error @+1 {{has the name '../up'; names are up to 200 letters, digits and '_'}}
  kg.kernel @"../up"() attributes {waves = 1 : i32, grid = ["1"]} {^bb0:}
  // expected-error @+1 {{'n +'}}
  kg.kernel @grid() attributes {waves = 1 : i32, grid = ["n +"]} {^bb0:}
  // expected-error @+1 {{argument 0 must be a !kg.ptr with kg.name and kg.shape, an i32 or i64 with kg.value, or an f32}}
  kg.kernel @bare(%x: !kg.ptr<f32>) attributes {waves = 1 : i32, grid = ["1"]} {}
  // expected-error @+1 {{argument 0 must be}}
  kg.kernel @float(%x: f32 {kg.value = "1"}) attributes {waves = 1 : i32, grid = ["1"]} {}
  // expected-error @+1 {{expected an expression in quotes, but got 4 : i64}}
  kg.kernel @shape(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = [4]})
      attributes {waves = 1 : i32, grid = ["1"]} {}
  // expected-error @+1 {{has the name '1x'}}
  kg.kernel @tensor(%x: !kg.ptr<f32> {kg.name = "1x", kg.shape = ["4"]})
      attributes {waves = 1 : i32, grid = ["1"]} {}
  // expected-error @+1 {{argument 0 needs kg.alignment to be a power of two from the size of an element to 16}}
  kg.kernel @alignment(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["4"], kg.alignment = 2})
      attributes {waves = 1 : i32, grid = ["1"]} {}
  // expected-error @+1 {{argument 0 needs kg.strides to be an array<i64> with the greatest stride of each dimension}}
  kg.kernel @strides(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["4"], kg.strides = array<i64: 1, 1>})
      attributes {waves = 1 : i32, grid = ["1"]} {}
  // expected-error @+1 {{has a tile that is not UTF-8}}
  kg.kernel @text() attributes {waves = 1 : i32, grid = ["1"], tile = "\FF"} {^bb0:}

  kg.kernel @rounding() attributes {waves = 1 : i32, grid = ["1"]} {
    %x = arith.constant 1.0 : f32
    // expected-error @+1 {{'arith.truncf' op can only round to nearest; leave out its mode}}
    %y = arith.truncf %x toward_zero : f32 to bf16
  }
  kg.kernel @library() attributes {waves = 1 : i32, grid = ["1"]} {
    %x = arith.constant 1.0 : f32
    // expected-error @+1 {{'math.sin' op is not supported in a kernel}}
    %y = math.sin %x : f32
  }
  kg.kernel @double() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{has the type 'f64'; kernels compute on i1 to i64, bf16, f16 and f32, and on 2-D tensors of them with a #kg.layout}}
    %x = arith.constant 1.0 : f64
  }
  kg.kernel @plain_tensor() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{has the type 'tensor<4x4xf32>'}}
    %x = arith.constant dense<1.0> : tensor<4x4xf32>
  }
  kg.kernel @chosen(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["4"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %yes = arith.constant true
    // expected-error @+1 {{may not pass on '!kg.ptr<f32>'; make it where it is used}}
    %y = arith.select %yes, %x, %x : !kg.ptr<f32>
  }
  kg.kernel @extent() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{has a 1x24 tile; extents must be powers of two}}
    %x = kg.iota 1 : tensor<1x24xi32, #lanes>
  }
  kg.kernel @threads() attributes {waves = 2 : i32, grid = ["1"]} {
    // expected-error @+1 {{has a layout of 5 lane and 0 wave bits, but the kernel needs 5 and 1}}
    %x = kg.iota 1 : tensor<1x32xi32, #lanes>
  }
  kg.kernel @registers() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{has a tile of more than 1024 elements a thread}}
    %x = kg.iota 1 : tensor<2048x32xi32, #kg.layout<
        registers = [r0, r1, r2, r3, r4, r5, r6, r7, r8, r9, r10],
        lanes = [c0, c1, c2, c3, c4], waves = []>>
  }
  kg.kernel @missing_bit() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{has a bad layout: c5 must appear once, but appears 0 times}}
    %x = kg.iota 1 : tensor<1x64xi32, #lanes>
  }
  kg.kernel @extra_bit() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{has a bad layout: c4 lies outside a 1x16 tile}}
    %x = kg.iota 1 : tensor<1x16xi32, #lanes>
  }
  kg.kernel @copied_register() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{'_' is allowed among lanes and waves, not registers}}
    %x = kg.iota 1 : tensor<1x32xi32, #kg.layout<registers = [_], lanes = [c0, c1, c2, c3, c4], waves = []>>
  }
  kg.kernel @promise() attributes {waves = 1 : i32, grid = ["1"]} {
    %x = kg.block_id 0
    // expected-error @+1 {{needs multiple_of above 0, and max at least 0}}
    %y = kg.assume %x {multiple_of = 0} : i32
  }
  kg.kernel @fourth_axis() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{whose maximum value is 2}}
    %x = kg.block_id 3
  }
}

// -----
// expected-error @+1 {{launches @absent, which is no kernel}}
kg.plan "all" when "1" launches [@absent]

// -----
// expected-error @+1 {{has the name 'a b'}}
kg.plan "a b" when "1" launches []

// -----
// expected-error @+1 {{'n <'}}
kg.plan "all" when "n <" launches []

// -----
// expected-error @+1 {{has the limit -1; it must be from 0 to 2147483647}}
kg.size "n" max -1

// -----
// expected-error @+1 {{has the name ''}}
kg.size "" max 1
