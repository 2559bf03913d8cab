!tile = !kg.shared<16x16xf16>
module attributes {kg.target = "gfx1201"} {
  kg.kernel @k(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]},
               %n: i32 {kg.value = "1"}, %stride: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%stride] extents [%n, %n] stride %stride : !kg.ptr<f16>
    kg.stream %n slots 1 fetch {
    ^bb0(%step: i32):
      %a = kg.fetch %v[%step, %n] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%step: i32, %a: !tile):
      %used = kg.load %a[%n, %n] : !tile[i32, i32] -> f16
      kg.yield
    }
  }
}
