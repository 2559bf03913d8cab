// A problem op says what to compute, and leaves the kernels to the compiler.
// This is an MoE layer of Qwen3-30B-A3B, split over 8 tensor-parallel ranks.
//
//   kernel-gen compile examples/moe.mlir --arch gfx942 -o out --verify
//
// To see the tile ops that it becomes, wrap it in
// `module attributes {kg.target = "gfx942"} { ... }` and run
// `kernel-opt --kg-expand`.

kg.moe {type = bf16, hidden = 2048, inter = 96, experts = 128, top_k = 8,
        activation = "silu"}
