module attributes {kg.target = "gfx1201"} {
  kg.kernel @k()
      attributes {waves = 1 : i32, grid = ["1"]} {
    %a = kg.alloc : !kg.shared<2x16x16xf16>
    %b = kg.alloc : !kg.shared<2x8x16xf16>
  }
}
