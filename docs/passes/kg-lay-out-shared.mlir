!rows = tensor<32x8xf16, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, r4], waves = []>>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @k(%n: i32 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %s = kg.alloc : !kg.shared<32x64xf16>
    %t = kg.load %s[%n, %n] : !kg.shared<32x64xf16>[i32, i32] -> !rows
  }
}
