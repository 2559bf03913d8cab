// A stage that routes for itself hands its experts to the producer.
// RUN: kernel-opt %s --kg-expand --kg-slice-mma --kg-pipeline-streams --verify-roundtrip | FileCheck %s

// CHECK-LABEL: kg.kernel @moe_stage1_16x128x128_unsorted4
// CHECK: %[[LIST:.*]] = kg.alloc : !kg.shared<1x16xi32>
// CHECK-NEXT: kg.roles producer {
// CHECK-NOT: kg.store
// CHECK: kg.publish
// CHECK: kg.load %[[LIST]]
// CHECK: kg.copy
// CHECK: } consumer {
// CHECK: kg.store {{.*}} to %[[LIST]]
// CHECK: kg.publish
// CHECK: kg.mma
module attributes {kg.target = "sm_90a"} {
  kg.moe {type = bf16, hidden = 256, inter = 128, experts = 8, top_k = 2,
          schedule = "tile=16x128x128,unsorted=4"}
}
