#!/usr/bin/env python3
"""A mixture-of-experts layer whose experts are spread over ranks.

  torchrun --nproc-per-node 8 examples/expert_parallel.py
  torchrun --nproc-per-node 2 examples/expert_parallel.py --emulate gfx942

Each rank brings tokens of its own. It routes them, gathers everyone's, runs the
experts that it holds, and gets back the sum for its own tokens. No shape depends on
the routing, so the host never waits for the GPU.
"""

import argparse
import os
from pathlib import Path

import kernelgen.torch as kg
import torch
import torch.distributed as dist
from torch import Tensor

HIDDEN, INTER, EXPERTS, TOPK, TOKENS = 256, 128, 16, 4, 48


def gather(part: Tensor) -> Tensor:
    whole = part.new_empty((dist.get_world_size() * len(part), *part.shape[1:]))
    dist.all_gather_into_tensor(whole, part)
    return whole


def layer(
    x: Tensor, router: Tensor, w1: Tensor, w2: Tensor, expert_map: Tensor
) -> Tensor:
    """`expert_map` has each expert's place in this rank's `w1` and `w2`, or -1."""
    ids, weights = kg.route(x.float() @ router.T, topk=TOPK)
    share = kg.moe(
        gather(x), w1, w2, gather(ids), gather(weights), expert_map=expert_map
    )
    total = torch.empty_like(x, dtype=torch.float32)
    dist.reduce_scatter_tensor(total, share.float())
    return total.to(x.dtype)


def random_problem() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """All the tokens, the router and all the weights: the same on every rank."""
    torch.manual_seed(0)
    return (
        torch.randn(TOKENS, HIDDEN).bfloat16(),
        torch.randn(EXPERTS, HIDDEN) * HIDDEN**-0.5,
        (torch.randn(EXPERTS, 2 * INTER, HIDDEN) * HIDDEN**-0.5).bfloat16(),
        (torch.randn(EXPERTS, HIDDEN, INTER) * INTER**-0.5).bfloat16(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--emulate", metavar="ARCH", help="run on CPUs, over gloo")
    parser.add_argument("--init-method", default="env://", metavar="URL")
    parser.add_argument("--output", type=Path, help="save the layer's output here")
    options = parser.parse_args()

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if EXPERTS % ranks or TOKENS % ranks:
        parser.error(f"{ranks} ranks cannot share {EXPERTS} experts evenly")
    if options.emulate:
        kg.emulate(options.emulate)
        device, backend = torch.device("cpu"), "gloo"
    else:
        device, backend = torch.device("cuda", int(os.environ["LOCAL_RANK"])), "nccl"
        torch.cuda.set_device(device)
    dist.init_process_group(backend, options.init_method, rank=rank, world_size=ranks)

    x, router, w1, w2 = random_problem()
    held = torch.arange(EXPERTS).chunk(ranks)[rank]
    expert_map = torch.full((EXPERTS,), -1, dtype=torch.int32)
    expert_map[held] = torch.arange(len(held), dtype=torch.int32)
    mine = x.chunk(ranks)[rank], router, w1[held], w2[held], expert_map
    out = gather(layer(*(tensor.to(device) for tensor in mine)))
    if rank == 0:
        print(f"{ranks} ranks: the output's norm is {out.float().norm():.3f}")
        if options.output:
            torch.save(out.cpu(), options.output)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
