// RUN: %diagnose

!tile = !kg.shared<64x64xf16>
!ring = !kg.shared<2x64x64xf16>
!columns = tensor<1x64xi32, #kg.layout<registers = [c5], lanes = [c0, c1, c2, c3, c4], waves = [_, _]>>

module attributes {kg.target = "gfx1201"} {
  kg.kernel @other_target() attributes {waves = 4 : i32, grid = ["1"]} {
    // expected-error @+1 {{needs a target that fetches with producer waves}}
    kg.roles producer {^bb0:} consumer {^bb0:}
  }
}

module attributes {kg.target = "sm_90a"} {
  kg.kernel @few_waves() attributes {waves = 2 : i32, grid = ["1"]} {
    // expected-error @+1 {{has 2 waves to consume; it takes 4 to}}
    kg.roles producer {^bb0:} consumer {^bb0:}
  }
  kg.kernel @not_last() attributes {waves = 4 : i32, grid = ["1"]} {
    // expected-error @+1 {{must be the kernel's last op}}
    kg.roles producer {^bb0:} consumer {^bb0:}
    kg.barrier
  }
  kg.kernel @no_role() attributes {waves = 4 : i32, grid = ["1"]} {
    %channel = kg.channel slots 2
    // expected-error @+1 {{belongs in the producer of a kg.roles}}
    kg.commit %channel
  }
  kg.kernel @wrong_role() attributes {waves = 4 : i32, grid = ["1"]} {
    %channel = kg.channel slots 2
    kg.roles producer {
      // expected-error @+1 {{belongs in the consumer of a kg.roles}}
      %slot = kg.acquire %channel
    } consumer {^bb0:}
  }
  kg.kernel @chosen_channel() attributes {waves = 4 : i32, grid = ["1"]} {
    %channel = kg.channel slots 2
    %yes = arith.constant true
    %either = arith.select %yes, %channel, %channel : !kg.channel
    kg.roles producer {^bb0:} consumer {
      // expected-error @+1 {{needs the result of a kg.channel}}
      kg.release %either
    }
  }
  kg.kernel @no_partner() attributes {waves = 4 : i32, grid = ["1"]} {
    kg.roles producer {^bb0:} consumer {
      // expected-error @+1 {{needs 8 waves}}
      kg.take_turn
    }
  }
  kg.kernel @whole_ring(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %ring = kg.alloc : !ring
    %channel = kg.channel slots 2
    // expected-error @+1 {{needs one slot, of the type that its map names}}
    kg.copy %v[%n, %n] : !kg.view<f16>[i32, i32] to %ring : !ring on %channel
  }
  kg.kernel @indexed(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %slot = kg.alloc : !tile
    %channel = kg.channel slots 2
    %columns = kg.iota 1 : !columns
    // expected-error @+1 {{may index only rows, and only without a map}}
    kg.copy %v[%n, %columns] : !kg.view<f16>[i32, !columns] to %slot : !tile on %channel
  }
  kg.kernel @unaligned(%x: !kg.ptr<f16> {kg.name = "x", kg.shape = ["1"]}, %map: !kg.tensor_map<!tile> {kg.name = "x", kg.shape = ["1", "1"]}, %n: i32 {kg.value = "1"}, %s: i64 {kg.value = "1"})
      attributes {waves = 4 : i32, grid = ["1"]} {
    %v = kg.view %x[%s] extents [%n, %n] stride %s : !kg.ptr<f16>
    %slot = kg.alloc : !tile
    %channel = kg.channel slots 2
    // expected-error @+1 {{needs rows that are known to start and end at multiples of 16 bytes, to use a map}}
    kg.copy %v[%n, %n] : !kg.view<f16>[i32, i32] to %slot : !tile on %channel using %map : !kg.tensor_map<!tile>
  }
}
