// Both descriptor passes on the real stage 1, with LICM off. Gate and up share
// a descriptor.
// DEFINE: %{schedule} = kernel-opt %s --kg-expand --kg-slice-mma --kg-pipeline-streams --kg-route-converts --kg-lay-out-shared
// RUN: %{schedule} | FileCheck %s --check-prefix=BEFORE
// RUN: %{schedule} --kg-hoist-descriptors --kg-pin-sgprs | FileCheck %s
// RUN: %{schedule} --kg-hoist-descriptors --kg-pin-sgprs --kg-allocate-shared --kg-lower-to-lanes | FileCheck %s --check-prefix=LANES

// BEFORE-LABEL: kg.kernel @moe_stage1
// BEFORE: scf.for
// BEFORE: = kg.descriptor {{.*}} valid
// BEFORE: = kg.descriptor {{.*}} twin
// BEFORE: scf.yield
// BEFORE-LABEL: kg.kernel @moe_stage2

// CHECK-LABEL: kg.kernel @moe_stage1
// CHECK-COUNT-4: kg.issue
// CHECK: %[[ROWS:.*]] = kg.uniform %{{.*}} : tensor<2x8xi32
// CHECK: %[[COUNT:.*]] = kg.uniform %{{.*}} : tensor<2x1xi32
// CHECK: %[[GATHER:.*]] = kg.descriptor %{{.*}}[%[[ROWS]], %{{.*}}] valid(%[[COUNT]]
// CHECK-NEXT: %[[PINNED:.*]] = kg.uniform %[[GATHER]]
// CHECK: = kg.descriptor {{.*}} twin
// CHECK: scf.for {{.*}} = %[[PINNED]],
// CHECK-NOT: {{= kg.descriptor|kg.uniform}}
// A trip takes two steps, and the second's descriptors are the first's, advanced.
// CHECK-COUNT-2: kg.issue
// CHECK-NOT: {{= kg.descriptor|kg.uniform}}
// CHECK: kg.advance
// CHECK-NOT: {{= kg.descriptor|kg.uniform}}
// CHECK: kg.advance
// CHECK-NOT: {{= kg.descriptor|kg.uniform}}
// CHECK: kg.advance
// CHECK-NEXT: kg.advance
// CHECK-NEXT: scf.yield
// CHECK-LABEL: kg.kernel @moe_stage2

// Each wave has eight indices and a count, for the prologue and for the loop.
// LANES-LABEL: llvm.func {{.*}}@moe_stage1
// LANES-COUNT-4: tensor.load.to.lds
// LANES-COUNT-9: rocdl.readfirstlane
// LANES: scf.for
// LANES-NOT: rocdl.readfirstlane
// LANES: tensor.load.to.lds
// LANES-NOT: rocdl.readfirstlane
// LANES: scf.yield
// LANES-LABEL: llvm.func {{.*}}@moe_stage2
module attributes {kg.target = "gfx1250"} {
  kg.moe {type = bf16, hidden = 4096, inter = 128, experts = 4, top_k = 2,
          schedule = "tile=16x64x128,slots=2"}
}
