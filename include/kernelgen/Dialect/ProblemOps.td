//===- ProblemOps.td - What to compute ---------------------*- tablegen -*-===//

#ifndef KERNELGEN_DIALECT_PROBLEMOPS_TD
#define KERNELGEN_DIALECT_PROBLEMOPS_TD

include "kernelgen/Dialect/Base.td"

def KG_ProblemOpInterface : OpInterface<"ProblemOp"> {
  let cppNamespace = KG_Dialect.cppNamespace;
  let description = "An op that `kg-expand` turns into kernels and plans.";
  let methods = [
    InterfaceMethod<"The op's attributes as a record.", "::kernelgen::Problem",
                    "getProblem">
  ];
}

class KG_ProblemOp<string mnemonic>
    : KG_Op<mnemonic, [HasParent<"::mlir::ModuleOp">,
                       DeclareOpInterfaceMethods<KG_ProblemOpInterface>]> {
  let assemblyFormat = "attr-dict";
}

def KG_GemmOp : KG_ProblemOp<"gemm"> {
  let summary = "A dense matrix product";
  let description = [{
    `out[m,n] = a[m,k] * b[n,k]^T + bias[n]`, where the bias is optional and `m`
    is known only at the call. The attribute `m` builds just the variant for
    that many rows; `schedule` builds just that schedule.

    In `i8` the sum is exact, and is multiplied by a scale for each row and one
    for each column, or with `single_scale` for all. `out_type` defaults to
    `bf16`. With `input_type`, `a` is quantised from floats of that type, after
    an `activation` of `"swiglu"` or `"gelu_tanh"` and a `rotation` of each 16, 64
    or 256 columns.

    ```mlir
    kg.gemm {type = bf16, n = 4096, k = 4096}
    ```
  }];
  let arguments = (ins TypeAttr:$type, I64Attr:$n, I64Attr:$k,
                       OptionalAttr<TypeAttr>:$out_type, UnitAttr:$single_scale,
                       OptionalAttr<TypeAttr>:$input_type,
                       DefaultValuedStrAttr<StrAttr, "none">:$activation,
                       DefaultValuedAttr<I64Attr, "0">:$rotation,
                       OptionalAttr<I64Attr>:$m,
                       OptionalAttr<StrAttr>:$schedule);
}

defvar KG_RouterArgs = (ins DefaultValuedStrAttr<StrAttr, "softmax">:$scoring,
    DefaultValuedAttr<BoolAttr, "true">:$renormalize, UnitAttr:$router_bias,
    DefaultValuedAttr<I64Attr, "1">:$groups,
    DefaultValuedAttr<I64Attr, "1">:$top_groups,
    DefaultValuedAttr<F64Attr, "1.0">:$route_scale);

def KG_MoeRouteOp : KG_ProblemOp<"moe_route"> {
  let summary = "Chooses each token's experts";
  let description = [{
    `scoring` is `"softmax"` or `"sigmoid"`. Experts are ranked by score, plus a
    bias with `router_bias`, and ties go to the lower id. They form `groups`
    runs, of which only the best `top_groups` compete. The chosen scores are the
    weights, divided by their sum unless `renormalize` is false, and multiplied
    by `route_scale`.

    ```mlir
    kg.moe_route {experts = 256, top_k = 8, scoring = "sigmoid", router_bias}
    ```
  }];
  let arguments = !con((ins I64Attr:$experts, I64Attr:$top_k), KG_RouterArgs);
}

def KG_MoeOp : KG_ProblemOp<"moe"> {
  let summary = "The experts of a mixture-of-experts layer";
  let description = [{
    Sorts the routed slots by expert, applies each expert's gated MLP, and sums
    each token's slots with its routing weights. `activation` and
    `combine` take the words of `--act` and `--combine`. `schedule`
    builds just that schedule, for both stages.

    `weights` names a format, as `--weights` does. The router's attributes are
    those of `kg.moe_route`. `biases` adds one to each product, `interleaved`
    alternates the rows of gate and up, and `swiglu_limit` gives gpt-oss's
    clamped activation. `weight_on_input` applies the routing weight before the
    first product. `shared_experts` follow the routed ones and take every token.
    With `local_experts` the weights hold only that many, which a map names.

    ```mlir
    kg.moe {type = bf16, hidden = 2048, inter = 768, experts = 128, top_k = 8}
    ```
  }];
  let arguments = !con((ins TypeAttr:$type, I64Attr:$hidden, I64Attr:$inter,
      I64Attr:$experts, I64Attr:$top_k,
      DefaultValuedStrAttr<StrAttr, "silu">:$activation,
      DefaultValuedStrAttr<StrAttr, "reduce">:$combine,
      DefaultValuedStrAttr<StrAttr, "plain">:$weights, UnitAttr:$biases,
      UnitAttr:$interleaved, DefaultValuedAttr<F64Attr, "0.0">:$swiglu_limit,
      UnitAttr:$weight_on_input,
      DefaultValuedAttr<I64Attr, "0">:$shared_experts,
      DefaultValuedAttr<I64Attr, "0">:$local_experts,
      OptionalAttr<StrAttr>:$schedule), KG_RouterArgs);
}

def KG_MoeAlignOp : KG_ProblemOp<"moe_align"> {
  let summary = "Sorts routed slots by expert";
  let description = [{
    The first step of `kg.moe` on its own. Each expert's slots ascend, and are
    padded to a multiple of `block`.

    ```mlir
    kg.moe_align {experts = 128, block = 64}
    ```
  }];
  let arguments = (ins I64Attr:$experts, I64Attr:$block);
}

def KG_SoftmaxOp : KG_ProblemOp<"softmax"> {
  let summary = "Softmax along each row";
  let description = [{
    The number of rows and their strides are known only at the call. `exp2` is
    `"auto"`, `"fast"` or `"guarded"`.

    ```mlir
    kg.softmax {type = f32, cols = 4096}
    ```
  }];
  let arguments = (ins TypeAttr:$type, I64Attr:$cols,
                       DefaultValuedStrAttr<StrAttr, "auto">:$exp2);
}

def KG_AttentionOp : KG_ProblemOp<"attention"> {
  let summary = "The forward pass of attention";
  let description = [{
    `out = softmax(scale * q * k^T) * v`. `value_dim` defaults to `head_dim`, and
    `scale` to its inverse square root. With `causal`, a query sees no key after
    its own place, where the last query's is that of the last key, and with
    `window` only that many. `sinks` adds a logit for each head to the
    denominator, `packed` takes sequences end to end, and `lse` also gives each
    denominator's logarithm.

    The rest changes no result. `lengths` builds just the variants for those
    sequence lengths, `schedule` just that schedule, `persistent` a grid of fixed
    size, and `exp2` is `"auto"`, `"fast"` or `"guarded"`.

    ```mlir
    kg.attention {type = bf16, heads = 32, kv_heads = 4, head_dim = 128, causal}
    ```
  }];
  let arguments = (ins TypeAttr:$type, I64Attr:$heads, I64Attr:$kv_heads,
                       I64Attr:$head_dim, OptionalAttr<I64Attr>:$value_dim,
                       UnitAttr:$causal,
                       DefaultValuedAttr<I64Attr, "0">:$window,
                       UnitAttr:$sinks, UnitAttr:$packed, UnitAttr:$lse,
                       OptionalAttr<F64Attr>:$scale,
                       OptionalAttr<DenseI64ArrayAttr>:$lengths,
                       OptionalAttr<StrAttr>:$schedule, UnitAttr:$persistent,
                       DefaultValuedStrAttr<StrAttr, "auto">:$exp2);
}

#endif // KERNELGEN_DIALECT_PROBLEMOPS_TD
