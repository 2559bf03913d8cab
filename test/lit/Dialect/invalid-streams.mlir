// RUN: %diagnose

!rows = tensor<16x1xi32, #kg.layout<registers = [], lanes = [r0, r1, r2, r3, _], waves = []>>
!view = !kg.view<f32>
!tile = !kg.shared<16x16xf32>
!tall = !kg.shared<32x16xf32>
!ring = !kg.shared<2x16x16xf32>

module attributes {kg.target = "gfx1201"} {
  kg.kernel @unyielded(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f32>
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      // expected-error @+1 {{must be yielded, once, by a stream's fetch region}}
      %a = kg.fetch %v[%i, %i] : !view[i32, i32] -> !tile
      kg.yield
    } compute { kg.yield }
  }
  kg.kernel @ring(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f32>
    kg.stream %n slots 1 fetch {
      // expected-error @+1 {{yields one tile, whose swizzle the compiler chooses}}
      %a = kg.fetch %v[%n, %n] : !view[i32, i32] -> !ring
      kg.yield %a : !ring
    } compute { kg.yield }
  }
  kg.kernel @alone(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f32>
    kg.stream %n slots 1 fetch {
      // expected-error @+1 {{can be common only in a paired kernel}}
      %a = kg.fetch %v[%n, %n] {common} : !view[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute { kg.yield }
  }
  kg.kernel @indices(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f32>
    %rows = kg.iota 0 : !rows
    kg.stream %n slots 1 fetch {
      // expected-error @+1 {{may index only rows, by a 32x1 tile of i32}}
      %a = kg.fetch %v[%rows, %n] : !view[!rows, i32] -> !tall
      kg.yield %a : !tall
    } compute { kg.yield }
  }
  kg.kernel @element(%x: !kg.ptr<i32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<i32>
    kg.stream %n slots 1 fetch {
      // expected-error @+1 {{mixes the element types 'i32' and 'f32'}}
      %a = kg.fetch %v[%n, %n] : !kg.view<i32>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute { kg.yield }
  }
  kg.kernel @no_step(%n: i32 {kg.value = "1"}) attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{gives its fetch region one argument, the i32 step}}
    kg.stream %n slots 1 fetch { kg.yield } compute { kg.yield }
  }
  kg.kernel @nine_slots(%n: i32 {kg.value = "1"}) attributes {waves = 1 : i32, grid = ["1"]} {
    // expected-error @+1 {{whose maximum value is 8}}
    kg.stream %n slots 9 fetch { kg.yield } compute { kg.yield }
  }
  kg.kernel @no_fetch(%n: i32 {kg.value = "1"}) attributes {waves = 1 : i32, grid = ["1"]} {
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      // expected-error @+1 {{must yield the results of kg.fetch}}
      kg.yield %i : i32
    } compute { kg.yield }
  }
  kg.kernel @early_load(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f32>
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      // expected-error @+1 {{touches memory, but a fetch region runs ahead of its step and may only compute coordinates}}
      %y = kg.load %v[%i, %i] : !view[i32, i32] -> f32
      %a = kg.fetch %v[%i, %i] : !view[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute { kg.yield }
  }
  kg.kernel @arguments(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f32>
    // expected-error @+1 {{gives its compute region the step, the fetched tiles and the carried values, in that order}}
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !view[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%a: !tile, %i: i32):
      kg.yield
    }
  }
  kg.kernel @carried(%x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f32>
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !view[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      // expected-error @+1 {{must yield the types that the stream carries}}
      kg.yield %i : i32
    }
  }
}
