!rows = tensor<16x16xi32, #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>>
!columns = tensor<16x16xi32, #kg.layout<registers = [r0, r1, r2], lanes = [c0, c1, c2, c3, r3], waves = []>>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @k()
      attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 0 : !rows
    %u = kg.convert %t : !rows -> !columns
  }
}
