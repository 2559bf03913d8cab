// RUN: sed 's/ARCH/gfx950/; s/SLOTS/2/' %s | kernel-opt --kg-expand --kg-slice-mma --kg-pipeline-streams \
// RUN:   | FileCheck %s --check-prefix=RING
// RUN: sed 's/ARCH/gfx942/; s/SLOTS/1/' %s | kernel-opt --kg-expand --kg-slice-mma --kg-pipeline-streams \
// RUN:   | FileCheck %s --check-prefix=LANES

// Both slots are in flight, and the first slice is read before the loop. A step
// refills its slot after its last read, and then reads from the next one.
// RING-COUNT-4: kg.load_to_shared
// RING: kg.wait pending 4
// RING-COUNT-2: kg.load {{.*}} !kg.shared
// RING: scf.for
// RING-COUNT-2: kg.load {{.*}} !kg.shared
// RING-NEXT: kg.barrier
// RING-COUNT-2: kg.load_to_shared
// RING-NEXT: kg.mma
// RING-NEXT: kg.phase
// RING-NEXT: kg.wait pending 4
// RING-NEXT: kg.barrier
// RING-COUNT-2: kg.load {{.*}} !kg.shared
// RING-NEXT: kg.mma
// RING-COUNT-2: kg.load_to_shared
// RING: scf.yield
// RING-NOT: kg.load_to_shared
// RING: kg.wait pending 0

// Lanes store the next step's tiles, and at once load those after them.
// LANES: scf.for
// LANES-COUNT-2: kg.load {{.*}} !kg.shared
// LANES-NEXT: kg.barrier
// LANES-COUNT-2: kg.store
// LANES-COUNT-2: kg.load {{.*}} !kg.view
// LANES-NEXT: kg.mma
// LANES-NEXT: kg.phase
// LANES-NEXT: kg.barrier
// LANES-COUNT-2: kg.load {{.*}} !kg.shared
// LANES-NEXT: kg.mma
// LANES: scf.yield
module attributes {kg.target = "ARCH"} {
  kg.gemm {type = bf16, n = 64, k = 512,
           schedule = "tile=64x64x64,waves=2x2,slots=SLOTS,ahead=1"}
}
