// On a target with producer waves, a stream becomes two roles, and products are
// awaited late.
// DEFINE: %{roles} = kernel-opt %s --kg-expand --kg-slice-mma --kg-pipeline-streams
// RUN: %{roles} --verify-roundtrip | FileCheck %s --check-prefix=ROLES --implicit-check-not=kg.await
// RUN: %{roles} --kg-overlap-products --verify-roundtrip | FileCheck %s --check-prefix=OVERLAP

// ROLES: %[[CHANNEL:.*]] = kg.channel slots 3 {engine_bytes = 32768 : i64}
// ROLES: kg.roles producer {
// ROLES: kg.reserve %[[CHANNEL]]
// ROLES-COUNT-2: kg.copy {{.*}} on %[[CHANNEL]] using
// ROLES-NEXT: kg.commit %[[CHANNEL]]
// ROLES-NOT: {{kg.mma|kg.store}}
// ROLES: } consumer {
// ROLES-NOT: kg.copy
// ROLES: kg.acquire %[[CHANNEL]]
// ROLES: kg.mma
// ROLES-NEXT: kg.release %[[CHANNEL]]

// A trip's product stays in flight, so the trip frees the slot before its own.
// OVERLAP: kg.acquire
// OVERLAP: kg.mma {{.*}} {async}
// OVERLAP-NEXT: kg.await pending 1
// OVERLAP: kg.release
// OVERLAP: scf.yield
// OVERLAP: kg.await pending 0
// OVERLAP: kg.release
// OVERLAP: kg.store
module attributes {kg.target = "sm_90a"} {
  kg.gemm {type = bf16, n = 4096, k = 4096, schedule = "tile=128x128x64,slots=3"}
}
