!sums = tensor<16x16xf32, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>>
!tile = !kg.shared<16x32xf16>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @k()
      attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !tile
    %b = kg.alloc : !tile
    %zero = arith.constant dense<0.0> : !sums
    %ab = kg.mma %a, %b, %zero : !tile, !tile, !sums
  }
}
