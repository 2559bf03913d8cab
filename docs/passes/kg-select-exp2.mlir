!row = tensor<1x64xf32, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4, c5], waves = []>>
module attributes {kg.target = "gfx942"} {
  kg.kernel @k()
      attributes {waves = 1 : i32, grid = ["1"]} {
    %x = arith.constant dense<0.0> : !row
    %may = kg.exp2 %x {may_flush} : !row
    %must_not = kg.exp2 %x : !row
  }
}
