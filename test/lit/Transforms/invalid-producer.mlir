// RUN: %diagnose --kg-pipeline-streams

!tile = !kg.shared<64x64xf16>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @shallow(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    // expected-error @+1 {{has 1 slot, but this target takes at least 2}}
    kg.stream %n slots 1 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      kg.yield
    }
  }
}

// -----

!tile = !kg.shared<64x64xf16>
!rows = tensor<64x1xi32, #kg.layout<registers = [], lanes = [r0, r1, r2, r3, r4], waves = [r5, _]>>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @indices(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    %rows = kg.iota 0 : !rows
    kg.stream %n slots 2 fetch {
    ^bb0(%i: i32):
      // expected-error @+1 {{needs its indices to have the layout #kg.layout<}}
      %a = kg.fetch %v[%rows, %i] : !kg.view<f16>[!rows, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      kg.yield
    }
  }
}

// -----

!tile = !kg.shared<64x64xf16>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @late(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    %s = kg.alloc : !kg.shared<1x1xi32>
    // expected-error @+1 {{decides what a stream fetches, but on this target that may follow only from sizes}}
    %steps = kg.load %s[%n, %n] : !kg.shared<1x1xi32>[i32, i32] -> i32
    kg.stream %steps slots 2 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      kg.yield
    }
  }
}

// -----

!one = tensor<1x1xi32, #kg.layout<registers = [], lanes = [_, _, _, _, _], waves = [_, _]>>
!tile = !kg.shared<64x64xf16>

module attributes {kg.target = "sm_90a"} {
  kg.kernel @written_after_publishing(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %l: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%l] extents [%n, %n] stride %l : !kg.ptr<f16>
    %s = kg.alloc : !kg.shared<1x1xi32>
    kg.publish
    %zero = kg.iota 0 : !one
    kg.store %zero to %s[%n, %n] : !kg.shared<1x1xi32>[i32, i32] from !one
    // expected-error @+1 {{decides what a stream fetches, but on this target that may follow only from sizes}}
    %steps = kg.load %s[%n, %n] : !kg.shared<1x1xi32>[i32, i32] -> i32
    kg.stream %steps slots 2 fetch {
    ^bb0(%i: i32):
      %a = kg.fetch %v[%i, %i] : !kg.view<f16>[i32, i32] -> !tile
      kg.yield %a : !tile
    } compute {
    ^bb0(%i: i32, %a: !tile):
      kg.yield
    }
  }
}
