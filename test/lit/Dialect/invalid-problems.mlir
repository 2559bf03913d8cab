// RUN: %diagnose

// expected-error @+1 {{dtype is 'f32'; it must be bf16, fp16 or i8}}
kg.gemm {type = f32, n = 8, k = 8}

// -----
// expected-error @+1 {{m is 0; it must be from 1 to 2147483647}}
kg.gemm {type = f16, n = 8, k = 8, m = 0}

// -----
// expected-error @+1 {{k is 12; it must be a multiple of 8}}
kg.gemm {type = f16, n = 8, k = 12}

// -----
// expected-error @+1 {{dtype is 'i8'; it must be bf16 or fp16}}
kg.moe {type = i8, hidden = 8, inter = 8, experts = 2, top_k = 1}

// -----
// expected-error @+1 {{act is 'relu'; it must be silu, gelu, gelu_tanh, relu2 or situ}}
kg.moe {type = f16, hidden = 8, inter = 8, experts = 2, top_k = 1, activation = "relu"}

// -----
// expected-error @+1 {{combine is 'mean'; it must be reduce or atomic}}
kg.moe {type = f16, hidden = 8, inter = 8, experts = 2, top_k = 1, combine = "mean"}

// -----
// expected-error @+1 {{topk is 3; it must be at most the number of experts, 2}}
kg.moe {type = f16, hidden = 8, inter = 8, experts = 2, top_k = 3}

// -----
// expected-error @+1 {{experts is 4097; it must be from 1 to 4096}}
kg.moe_align {experts = 4097, block = 16}

// -----
// expected-error @+1 {{dtype is 'f64'; it must be f32, bf16 or fp16}}
kg.softmax {type = f64, cols = 8}

// -----
// expected-error @+1 {{cols is 1048577; it must be from 1 to 1048576}}
kg.softmax {type = f32, cols = 1048577}

// -----
// expected-error @+1 {{exp2 is 'slow'; it must be auto, fast or guarded}}
kg.softmax {type = f32, cols = 8, exp2 = "slow"}

// -----
// expected-error @+1 {{heads is 3; it must be a multiple of kv-heads, 2}}
kg.attention {type = f16, heads = 3, kv_heads = 2, head_dim = 64}

// -----
// expected-error @+1 {{head-dim is 100; it must be a multiple of 8 from 8 to 512}}
kg.attention {type = f16, heads = 1, kv_heads = 1, head_dim = 100}

// -----
// expected-error @+1 {{seqlen is 0; it must be a list of integers from 1 to 2147483647}}
kg.attention {type = f16, heads = 1, kv_heads = 1, head_dim = 64, lengths = array<i64: 0>}

// -----
// expected-error @+1 {{out-dtype is bf16; it needs --dtype int8}}
kg.gemm {type = f16, out_type = bf16, n = 8, k = 8}

// -----
kg.gemm {type = bf16, out_type = bf16, n = 8, k = 8}
