!row = tensor<1x64xi32, #kg.layout<registers = [c5], lanes = [c0, c1, c2, c3, c4], waves = []>>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @k()
      attributes {waves = 1 : i32, grid = ["1"]} {
    %cols = kg.iota 1 : !row
    %squares = arith.muli %cols, %cols : !row
  }
}
