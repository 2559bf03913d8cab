!sums = tensor<64x8xf32, #kg.layout<registers = [c0, r3], lanes = [c1, c2, r0, r1, r2], waves = [r4, r5]>>
module attributes {kg.target = "sm_90a"} {
  kg.kernel @k(%n: i32 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %a = kg.alloc : !kg.shared<64x16xf16>
    %b = kg.alloc : !kg.shared<8x16xf16>
    %zero = arith.constant dense<0.0> : !sums
    %ab = kg.mma %a, %b, %zero : !kg.shared<64x16xf16>, !kg.shared<8x16xf16>, !sums
    %meanwhile = arith.addi %n, %n : i32
    %needs_it = arith.addf %ab, %ab : !sums
  }
}
