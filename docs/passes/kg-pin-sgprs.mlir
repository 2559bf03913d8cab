!tile = !kg.shared<16x32xf16>
!descriptor = !kg.descriptor<!tile, gather = 0, inside = [true, true]>
module attributes {kg.target = "gfx1250"} {
  kg.kernel @k(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]},
               %n: i32 {kg.value = "1"}, %stride: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %zero = arith.constant 0 : i32
    %width = arith.constant 32 : i32
    %slot = kg.alloc : !tile
    %v = kg.view %x[%stride] extents [%n, %n] stride %stride : !kg.ptr<f16>
    %d = kg.descriptor %v[%zero, %zero] : !kg.view<f16>[i32, i32] -> !descriptor
    scf.for %col = %zero to %n step %width : i32 {
      kg.issue %d to %slot : !descriptor, !tile
    }
  }
}
