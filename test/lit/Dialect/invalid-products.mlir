// RUN: %diagnose

#sums = #kg.layout<registers = [c0, c1], lanes = [r0, r1, r2, r3, c2, c3], waves = []>
#pairs = #kg.layout<registers = [c0], lanes = [r0, r1, r2, r3, c1, c2], waves = []>
#singles = #kg.layout<registers = [], lanes = [r0, r1, r2, r3, c0, c1], waves = []>
!sums = tensor<16x16xf32, #sums>
!bytes = !kg.shared<16x128xi8>
!halves = !kg.shared<16x128xbf16>
!scales = !kg.shared<16x4xi8>
!codes = tensor<16x4xi8, #singles>
!numbers = tensor<16x8xbf16, #pairs>

module attributes {kg.target = "gfx950"} {
  kg.kernel @unknown_coding() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    // expected-error @+1 {{may have a_coding only to say that i8 is e4m3, e4m3fnuz, e2m1 or i4}}
    %0 = kg.mma %bytes, %bytes, %sum {a_coding = "e9m9"} : !bytes, !bytes, !sums
  }
  kg.kernel @integers_into_floats() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    // expected-error @+1 {{sums integers in i32, and all else in f32}}
    %0 = kg.mma %bytes, %bytes, %sum : !bytes, !bytes, !sums
  }
  kg.kernel @mixed() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    // expected-error @+1 {{needs scales to mix two codings}}
    %0 = kg.mma %bytes, %bytes, %sum {a_coding = "e4m3", b_coding = "e4m3fnuz"} : !bytes, !bytes, !sums
  }
  kg.kernel @one_scale() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    %scales = kg.alloc : !scales
    // expected-error @+1 {{scales only e4m3 and e2m1, both operands}}
    %0 = kg.mma %bytes, %bytes, %sum scales(%scales : !scales) {a_coding = "e4m3", b_coding = "e4m3"} : !bytes, !bytes, !sums
  }
  kg.kernel @no_instruction() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    // expected-error @+1 {{multiplies e4m3fnuz, for which gfx950 has no instruction}}
    %0 = kg.mma %bytes, %bytes, %sum {a_coding = "e4m3fnuz", b_coding = "e4m3fnuz"} : !bytes, !bytes, !sums
  }
  kg.kernel @zeros_of_floats() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    %halves = kg.alloc : !halves
    // expected-error @+1 {{may have zeros only for i4}}
    %0 = kg.mma %halves, %bytes, %sum zeros(%bytes : !bytes) {b_coding = "e4m3"} : !halves, !bytes, !sums
  }
  kg.kernel @zeros_of_bytes() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    // expected-error @+1 {{may have zeros or e4m3_scales only if it unpacks b}}
    %0 = kg.mma %bytes, %bytes, %sum zeros(%bytes : !bytes) {a_coding = "e4m3", b_coding = "e4m3"} : !bytes, !bytes, !sums
  }
  kg.kernel @no_e4m3_scales() attributes {waves = 1 : i32, grid = ["1"]} {
    %codes = arith.constant dense<0> : !codes
    // expected-error @+1 {{needs scales of i8 to read them as e4m3}}
    %0 = kg.unpack "e2m1" %codes {e4m3_scales} : !codes -> !numbers
  }
  kg.kernel @unpacks_registers() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    %halves = kg.alloc : !halves
    %codes = arith.constant dense<0> : !codes
    // expected-error @+1 {{can unpack only a shared b, with shared scales or none}}
    %0 = kg.mma %halves, %bytes, %sum scales(%codes : !codes) {b_coding = "e4m3"} : !halves, !bytes, !sums
  }
  kg.kernel @scale_layout() attributes {waves = 1 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !sums
    %bytes = kg.alloc : !bytes
    %codes = arith.constant dense<0> : !codes
    %wrong = arith.constant dense<0> : tensor<16x4xi8, #kg.layout<registers = [c0, c1], lanes = [r0, r1, r2, r3, _, _], waves = []>>
    // expected-error @+1 {{needs b's scales to have the layout}}
    %0 = kg.mma %bytes, %bytes, %sum scales(%codes, %wrong : !codes, tensor<16x4xi8, #kg.layout<registers = [c0, c1], lanes = [r0, r1, r2, r3, _, _], waves = []>>) {a_coding = "e4m3", b_coding = "e4m3"} : !bytes, !bytes, !sums
  }
  kg.kernel @to_f32() attributes {waves = 1 : i32, grid = ["1"]} {
    %codes = arith.constant dense<0> : !codes
    // expected-error @+1 {{turns i8 into bf16 or f16}}
    %0 = kg.unpack "e2m1" %codes : !codes -> tensor<16x8xf32, #pairs>
  }
  kg.kernel @dealt_elsewhere() attributes {waves = 1 : i32, grid = ["1"]} {
    %codes = arith.constant dense<0> : !codes
    // expected-error @+1 {{unpacks only e4m3, e4m3fnuz, e2m1, i4 and i8}}
    %0 = kg.unpack "e2m1_dealt" %codes : !codes -> !numbers
  }
  kg.kernel @too_many_scales() attributes {waves = 1 : i32, grid = ["1"]} {
    %codes = arith.constant dense<0> : !codes
    %quads = arith.constant dense<0> : tensor<16x16xi8, #sums>
    // expected-error @+1 {{needs scales of i8 or 'bf16', with 16 rows and at most 4 columns}}
    %0 = kg.unpack "e2m1" %codes scales(%quads : tensor<16x16xi8, #sums>) : !codes -> !numbers
  }
  kg.kernel @no_pairs() attributes {waves = 1 : i32, grid = ["1"]} {
    %codes = arith.constant dense<0> : !codes
    // expected-error @+1 {{needs each thread to get pairs of neighbours}}
    %0 = kg.unpack "e4m3" %codes : !codes -> tensor<16x4xbf16, #singles>
  }
  kg.kernel @source_layout() attributes {waves = 1 : i32, grid = ["1"]} {
    %codes = arith.constant dense<0> : !codes
    // expected-error @+1 {{needs its source to have the layout}}
    %0 = kg.unpack "e4m3" %codes : !codes -> !numbers
  }
}

#rows = #kg.layout<registers = [c0, r3, c3], lanes = [c1, c2, r0, r1, r2], waves = [r4, r5]>
!wide = tensor<64x16xf32, #rows>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @wrong_side() attributes {waves = 4 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !wide
    %bytes = kg.alloc : !bytes
    %halves = kg.alloc : !kg.shared<64x128xbf16>
    // expected-error @+1 {{can unpack b only where b is the instruction's side of 64 rows}}
    %0 = kg.mma %halves, %bytes, %sum {b_coding = "e4m3"} : !kg.shared<64x128xbf16>, !bytes, !wide
  }
  kg.kernel @transposed() attributes {waves = 4 : i32, grid = ["1"]} {
    %sum = arith.constant dense<0.0> : !wide
    %bytes = kg.alloc : !bytes
    %a = kg.alloc : !kg.shared<128x64xi8>
    %t = kg.transpose %a : !kg.shared<128x64xi8> -> !kg.shared<64x128xi8>
    // expected-error @+1 {{cannot transpose bytes, on this target}}
    %0 = kg.mma %t, %bytes, %sum {a_coding = "e4m3", b_coding = "e4m3"} : !kg.shared<64x128xi8>, !bytes, !wide
  }
}
