// Every op, type and attribute of the three phases survives both syntaxes.
// RUN: kernel-opt %s --split-input-file --verify-roundtrip | FileCheck %s

// CHECK: kg.gemm {k = 64 : i64, m = 5 : i64, n = 3 : i64, schedule = "tile=16x64x64", type = f16}
kg.gemm {type = f16, n = 3, k = 64, m = 5, schedule = "tile=16x64x64"}
// CHECK: kg.moe {activation = "gelu", combine = "atomic", experts = 4 : i64, hidden = 64 : i64, inter = 8 : i64, top_k = 2 : i64, type = bf16}
kg.moe {type = bf16, hidden = 64, inter = 8, experts = 4, top_k = 2,
        activation = "gelu", combine = "atomic"}
// CHECK: kg.moe_align {block = 16 : i64, experts = 4 : i64}
kg.moe_align {experts = 4, block = 16}
// CHECK: kg.softmax {cols = 5 : i64, exp2 = "guarded", type = f32}
kg.softmax {type = f32, cols = 5, exp2 = "guarded"}
// CHECK: kg.attention {causal, head_dim = 192 : i64, heads = 4 : i64, kv_heads = 2 : i64, lengths = array<i64: 9>, lse, packed, persistent, scale = 5.000000e-01 : f64, sinks, type = bf16, value_dim = 128 : i64, window = 7 : i64}
kg.attention {type = bf16, heads = 4, kv_heads = 2, head_dim = 192, value_dim = 128,
              causal, window = 7, sinks, packed, lse, scale = 0.5, persistent,
              lengths = array<i64: 9>}

// -----

// CHECK-DAG: #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>
// CHECK-DAG: #kg.layout<registers = [], lanes = [r0, r1, r2, r3, _], waves = []>
// CHECK-DAG: #kg.swizzle<padding = 0, flips = [8, 16]>
#tile = #kg.layout<registers = [c0, c1, c2], lanes = [r0, r1, r2, r3, c3], waves = []>
#other = #kg.layout<registers = [r0, r1, r2], lanes = [c0, c1, c2, c3, r3], waves = []>
#flat = #kg.layout<registers = [c0, c1, c2], lanes = [c4, c5, c6, c7, c3], waves = []>
#column = #kg.layout<registers = [], lanes = [r0, r1, r2, r3, _], waves = []>
!tile = tensor<16x16xf32, #tile>
!column = tensor<16x1xf32, #column>
!rows = tensor<16x1xi32, #column>
!operand = !kg.shared<16x32xf16>

module attributes {kg.target = "gfx1250"} {
  // CHECK-LABEL: kg.kernel @tiles(
  // CHECK-SAME: !kg.ptr<f32> {kg.name = "x", kg.optional, kg.shape = ["n", "16"]}
  // CHECK-SAME: i32 {kg.value = "n"})
  // CHECK-SAME: grid = ["1", "n"], occupancy = 2 : i32, waves = 1 : i32
  kg.kernel @tiles(
      %x: !kg.ptr<f32> {kg.name = "x", kg.shape = ["n", "16"], kg.optional},
      %n: i32 {kg.value = "n"})
      attributes {waves = 1 : i32, grid = ["1", "n"], occupancy = 2 : i32} {
    %wide = arith.constant 16 : i64
    // CHECK: %[[ID:.*]] = kg.block_id 1
    %id = kg.block_id 1
    // CHECK: %[[N:.*]] = kg.assume %arg1 {max = 99 : i64, multiple_of = 4 : i64} : i32
    %known = kg.assume %n {max = 99, multiple_of = 4} : i32
    // CHECK: %[[V:.*]] = kg.view %arg0[%c16_i64] extents[%[[N]], %arg1] stride %c16_i64 : !kg.ptr<f32>
    %v = kg.view %x[%wide] extents [%known, %n] stride %wide : !kg.ptr<f32>
    // CHECK: %[[ROWS:.*]] = kg.iota 0 : tensor<16x1xi32
    %rows = kg.iota 0 : !rows
    // CHECK: %[[T:.*]] = kg.load %[[V]][%[[ROWS]], %[[ID]]] {cols_inside, nontemporal} : !kg.view<f32>[tensor<16x1xi32, {{.*}}>, i32] -> tensor<16x16xf32
    %t = kg.load %v[%rows, %id] {cols_inside, nontemporal} : !kg.view<f32>[!rows, i32] -> !tile
    // CHECK: kg.load %[[V]][%[[ID]], %[[ID]]] : !kg.view<f32>[i32, i32] -> f32
    %number = kg.load %v[%id, %id] : !kg.view<f32>[i32, i32] -> f32
    // CHECK: %[[MOST:.*]] = kg.reduce max %[[T]] along 1 : {{.*}} -> tensor<16x1xf32
    %most = kg.reduce max %t along 1 : !tile -> !column
    // CHECK: kg.broadcast %[[MOST]] : {{.*}} -> tensor<16x16xf32
    %all = kg.broadcast %most : !column -> !tile
    // CHECK: kg.reshape %[[T]] : {{.*}} -> tensor<1x256xf32
    %flat = kg.reshape %t : !tile -> tensor<1x256xf32, #flat>
    // CHECK: kg.convert %[[T]] : tensor<16x16xf32, {{.*}}> -> tensor<16x16xf32
    %moved = kg.convert %t : !tile -> tensor<16x16xf32, #other>
    // CHECK: kg.transpose %[[T]] : tensor<16x16xf32, {{.*}}> -> tensor<16x16xf32
    %turned = kg.transpose %t : !tile -> tensor<16x16xf32, #other>
    // CHECK: kg.extract %[[T]][0, 0] : {{.*}} -> tensor<16x16xf32
    %part = kg.extract %t[0, 0] : !tile -> !tile
    // CHECK: kg.rescale %[[T]] by %[[MOST]] : tensor<16x16xf32, {{.*}}>, tensor<16x1xf32
    %scaled = kg.rescale %t by %most : !tile, !column
    // CHECK: kg.scan %[[T]] along 0 :
    %sums = kg.scan %t along 0 : !tile
    // CHECK: kg.exp2 %[[T]] {may_flush} :
    %powers = kg.exp2 %t {may_flush} : !tile
    // CHECK: kg.store %[[T]] to %[[V]][%[[ID]], %[[ID]]] {rows_inside} : !kg.view<f32>[i32, i32] from
    kg.store %t to %v[%id, %id] {rows_inside} : !kg.view<f32>[i32, i32] from !tile
    // CHECK: kg.atomic %[[T]] to %[[V]][%[[ID]], %[[ID]]] : !kg.view<f32>[i32, i32] from
    kg.atomic %t to %v[%id, %id] : !kg.view<f32>[i32, i32] from !tile
    // CHECK: %[[RING:.*]] = kg.alloc : !kg.shared<3x4x32xi8, #swizzle>
    %ring = kg.alloc : !kg.shared<3x4x32xi8, #kg.swizzle<padding = 0, flips = [8, 16]>>
    // CHECK: kg.slice %[[RING]][%[[ID]]] : {{.*}} -> !kg.shared<4x32xi8, #swizzle>
    %slot = kg.slice %ring[%id] : !kg.shared<3x4x32xi8, #kg.swizzle<padding = 0, flips = [8, 16]>>
        -> !kg.shared<4x32xi8, #kg.swizzle<padding = 0, flips = [8, 16]>>
    // CHECK-NEXT: kg.barrier
    // CHECK-NEXT: kg.phase
    kg.barrier
    kg.phase
  }

  // CHECK-LABEL: kg.kernel @streams(
  kg.kernel @streams(%x: !kg.ptr<f16> {kg.name = "y", kg.shape = ["1"]})
      attributes {waves = 1 : i32, grid = ["1"]} {
    %wide = arith.constant 32 : i64
    %n = arith.constant 32 : i32
    %v = kg.view %x[%wide] extents [%n, %n] stride %wide : !kg.ptr<f16>
    %zero = arith.constant dense<0.0> : !tile
    // CHECK: kg.stream %c32_i32 slots 3 ragged carrying(%cst : {{.*}}) fetch {
    %sum = kg.stream %n slots 3 ragged carrying(%zero : !tile) fetch {
    ^bb0(%step: i32):
      // CHECK: %[[A:.*]] = kg.fetch {{.*}} {rows_inside} : !kg.view<f16>[i32, i32] -> !kg.shared<16x32xf16>
      // CHECK-NEXT: kg.yield %[[A]] : !kg.shared<16x32xf16>
      %a = kg.fetch %v[%step, %n] {rows_inside} : !kg.view<f16>[i32, i32] -> !operand
      kg.yield %a : !operand
    // CHECK-NEXT: } compute {
    } compute {
    ^bb0(%step: i32, %a: !operand, %so_far: !tile):
      // CHECK: kg.mma %arg2, %arg2, %arg3 {read_ahead} : !kg.shared<16x32xf16>, !kg.shared<16x32xf16>, tensor
      %next = kg.mma %a, %a, %so_far {read_ahead} : !operand, !operand, !tile
      kg.yield %next : !tile
    } -> !tile

    %slot = kg.alloc : !operand
    // CHECK: %[[D:.*]] = kg.descriptor {{.*}} -> !kg.descriptor<!kg.shared<16x32xf16>, gather = 0, inside = [{{true|1}}, {{false|0}}]>
    %d = kg.descriptor %v[%n, %n] : !kg.view<f16>[i32, i32]
        -> !kg.descriptor<!operand, gather = 0, inside = [true, false]>
    // CHECK: %[[PINNED:.*]] = kg.uniform %[[D]] :
    %pinned = kg.uniform %d : !kg.descriptor<!operand, gather = 0, inside = [true, false]>
    // CHECK: %[[NEXT:.*]] = kg.advance %[[PINNED]] by[%c32_i32, %c32_i32] :
    %next = kg.advance %pinned by [%n, %n] : !kg.descriptor<!operand, gather = 0, inside = [true, false]>
    // CHECK: kg.issue %[[NEXT]] to %{{.*}} {nontemporal} :
    kg.issue %next to %slot {nontemporal}
        : !kg.descriptor<!operand, gather = 0, inside = [true, false]>, !operand
    // CHECK: kg.wait pending 2
    kg.wait pending 2
  }

  // CHECK: kg.plan "few" when "n <= 4" launches [@tiles, @streams] {reason = "why", tile_rows = 16 : i64}
  kg.plan "few" when "n <= 4" launches [@tiles, @streams] {reason = "why", tile_rows = 16}
  // CHECK: kg.size "n" max 99
  kg.size "n" max 99
}
