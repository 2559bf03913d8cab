// RUN: kernel-opt %s --split-input-file --kg-expand | FileCheck %s

// Each row of the target's table is a plan, whose align block is its tile's M.
// CHECK-LABEL: kg.target = "gfx1201"
// CHECK-NOT: kg.moe {
// CHECK-DAG: kg.kernel @moe_align_16(
// CHECK-DAG: kg.kernel @moe_stage1_16x64x64(
// CHECK-DAG: kg.kernel @moe_stage2_128x128x32(
// CHECK-DAG: kg.plan "{{.*}}" when "tokens <= {{[0-9]+}}" launches [@moe_route, @moe_align_16, @moe_stage1_16x64x64, @moe_stage2_16x64x64, @moe_combine] {reason = "{{.+}}", tile_rows = 16
// CHECK-DAG: launches [@moe_route, @moe_align_128, @moe_stage1_128x128x32, @moe_stage2_128x128x32, @moe_combine]
// CHECK-DAG: kg.size "tokens" max
module attributes {kg.target = "gfx1201"} {
  kg.moe {type = bf16, hidden = 256, inter = 256, experts = 8, top_k = 2}
}

// -----

// A given schedule is the only one. Gate and up share the gathered tokens.
// CHECK-LABEL: kg.target = "gfx1250"
// CHECK-LABEL: kg.kernel @moe_stage1_32x64x64(
// CHECK: kg.stream %{{.*}} slots 3
// CHECK: kg.fetch {{.*}} !kg.view<f16>[tensor<32x1xi32, {{.*}}>, i32] -> !kg.shared<32x64xf16>
// CHECK-COUNT-2: kg.fetch {{.*}} !kg.view<f16>[i32, i32] -> !kg.shared<32x64xf16>
// CHECK: kg.mma %[[TOKENS:[a-z0-9]+]],
// CHECK: kg.mma %[[TOKENS]],
// CHECK-LABEL: kg.kernel @moe_stage2_32x64x64(
// CHECK: kg.atomic
// CHECK: kg.plan
// CHECK-NOT: kg.plan
module attributes {kg.target = "gfx1250"} {
  kg.moe {type = f16, hidden = 512, inter = 256, experts = 8, top_k = 2,
          combine = "atomic", schedule = "tile=32x64x64,slots=3"}
}

// -----

// Only a K that the tile does not divide makes the stream ragged.
// CHECK-LABEL: kg.target = "gfx942"
// CHECK: kg.kernel @gemm_16x64x128(
// CHECK: kg.stream %{{.*}} slots 1 ragged
// CHECK-NOT: kg.kernel
module attributes {kg.target = "gfx942"} {
  kg.gemm {type = bf16, n = 4096, k = 1000, m = 1}
}

// -----

// One launch writes the tables of picks, from logits or from the given ids.
// CHECK-LABEL: kg.target = "gfx950"
// CHECK: kg.kernel @moe_route(
// CHECK-SAME: kg.name = "pick_experts", kg.role = "workspace", kg.shape = ["tokens", "3"]
// CHECK-SAME: kg.name = "expert_map", kg.role = "read", kg.shape = ["9"]
// CHECK-SAME: kg.name = "topk_ids", kg.role = "read", kg.shape = ["tokens", "2"], kg.unless = "router_logits"
// CHECK: kg.kernel @moe_align_16(
// CHECK-SAME: kg.name = "pick_experts"
module attributes {kg.target = "gfx950"} {
  kg.moe {type = bf16, hidden = 64, inter = 64, experts = 8, top_k = 2,
          shared_experts = 1, local_experts = 4, schedule = "tile=16x64x64"}
}

// -----

// The selector's rules become predicates over the rows and the device's units.
// CHECK-LABEL: kg.target = "gfx1151"
// CHECK: kg.plan "rows16" when "m <= 8" launches [@gemm_input, @gemm_16x64x128]
// CHECK: kg.plan "rows256" when "m >= 512 && ceildiv(m, 256) * 64 % units == 0" launches [@gemm_input, @gemm_256x128x128] {reason = "K is very deep
// CHECK: kg.plan "rows64" when "1"
module attributes {kg.target = "gfx1151"} {
  kg.gemm {type = i8, n = 8192, k = 14336, input_type = bf16}
}
