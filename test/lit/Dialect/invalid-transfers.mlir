// RUN: %diagnose

!view = !kg.view<f16>
!tile = !kg.shared<16x32xf16>
!plain = !kg.descriptor<!tile, gather = 0, inside = [true, true]>
!gather = !kg.descriptor<!tile, gather = 8, inside = [true, true]>
!indices = tensor<2x8xi32, #kg.layout<registers = [c0, c1, c2, r0], lanes = [_, _, _, _, _], waves = []>>
!counts = tensor<2x1xi32, #kg.layout<registers = [r0], lanes = [_, _, _, _, _], waves = []>>
!by_lane = tensor<1x32xi32, #kg.layout<registers = [], lanes = [c0, c1, c2, c3, c4], waves = []>>

module attributes {kg.target = "gfx1201"} {
  kg.kernel @no_mover(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    // expected-error @+1 {{needs a kernel on a target with a tensor data mover}}
    %d = kg.descriptor %v[%n, %n] : !view[i32, i32] -> !plain
  }
  kg.kernel @nothing_to_wait_for() attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{needs a target with a tensor data mover}}
    kg.wait pending 0
  }
}

module attributes {kg.target = "gfx1250"} {
  kg.kernel @long_rows(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    // expected-error @+1 {{copies 16 rows of 2048 bytes; the tensor data mover needs a row for each wave, of up to 1024 bytes}}
    %d = kg.descriptor %v[%n, %n] : !view[i32, i32]
        -> !kg.descriptor<!kg.shared<16x1024xf16>, gather = 0, inside = [true, true]>
  }
  kg.kernel @short_rows(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    // expected-error @+1 {{cannot pad rows of under 16 bytes}}
    %d = kg.descriptor %v[%n, %n] : !view[i32, i32]
        -> !kg.descriptor<!kg.shared<16x2xf16, #kg.swizzle<padding = 8>>, gather = 0, inside = [true, true]>
  }
  kg.kernel @lone_twin(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    // expected-error @+1 {{can have a twin only with two waves, and no gather}}
    %d = kg.descriptor %v[%n, %n] twin %s : !view[i32, i32] -> !plain
  }
  kg.kernel @stray_twin(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 2 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %d = kg.descriptor %v[%n, %n] twin %s : !view[i32, i32] -> !plain
    %slot = kg.alloc : !tile
    // expected-error @+1 {{needs its twin to be the same slot of another ring}}
    kg.issue %d to %slot : !plain, !tile and %slot : !tile
  }
  kg.kernel @flips(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    // expected-error @+1 {{cannot flip columns, and pads rows by a multiple of 8 bytes up to 512}}
    %d = kg.descriptor %v[%n, %n] : !view[i32, i32]
        -> !kg.descriptor<!kg.shared<16x32xf16, #kg.swizzle<padding = 0, flips = [8]>>, gather = 0, inside = [true, true]>
  }
  kg.kernel @element(%x: !kg.ptr<bf16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<bf16>
    // expected-error @+1 {{mixes the element types 'bf16' and 'f16'}}
    %d = kg.descriptor %v[%n, %n] : !kg.view<bf16>[i32, i32] -> !plain
  }
  kg.kernel @stray_indices(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %rows = kg.iota 1 : !indices
    // expected-error @+1 {{has indices, but its type does not gather}}
    %d = kg.descriptor %v[%rows, %n] : !view[!indices, i32] -> !plain
  }
  kg.kernel @group(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    // expected-error @+1 {{gathers 3 rows at a time; that must be a power of two up to 16 and within a wave's stripe}}
    %d = kg.descriptor %v[%n, %n] : !view[i32, i32] -> !kg.descriptor<!tile, gather = 3, inside = [true, true]>
  }
  kg.kernel @long_indices(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    // expected-error @+1 {{can gather 16 rows at a time only from a view that is known to have at most 65535}}
    %d = kg.descriptor %v[%n, %n] : !view[i32, i32] -> !kg.descriptor<!tile, gather = 16, inside = [true, true]>
  }
  kg.kernel @no_counts(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %rows = kg.iota 1 : !indices
    // expected-error-re @+1 {{needs indices of type 'tensor<2x8xi32, {{.*}}, and a valid count for each of their rows}}
    %d = kg.descriptor %v[%rows, %n] : !view[!indices, i32] -> !gather
  }
  kg.kernel @advance(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %rows = kg.iota 1 : !indices
    %valid = arith.constant dense<8> : !counts
    %d = kg.descriptor %v[%rows, %n] valid(%valid : !counts) : !view[!indices, i32] -> !gather
    // expected-error @+1 {{cannot move a gather along its rows}}
    %e = kg.advance %d by [%n, %n] : !gather
  }
  kg.kernel @issue(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %d = kg.descriptor %v[%n, %n] : !view[i32, i32] -> !plain
    %slot = kg.alloc : !kg.shared<32x32xf16>
    // expected-error @+1 {{needs a slot of the type that the descriptor copies}}
    kg.issue %d to %slot : !plain, !kg.shared<32x32xf16>
  }
  kg.kernel @uniform() attributes {waves = 1 : i32, grid = ["1"]} {
    %t = kg.iota 1 : !by_lane
    // expected-error @+1 {{needs a tile of i32 that is the same in all lanes}}
    %u = kg.uniform %t : !by_lane
  }
}
