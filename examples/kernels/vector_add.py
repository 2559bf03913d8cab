"""The sum of two vectors of any length."""

import kernelgen.language as kl


@kl.kernel(x="f32[n]", y="f32[n]", out="f32[n]")
def add(x: kl.In, y: kl.In, out: kl.Out) -> None:
    # Each workgroup takes a span of 1,024 indices. Those past the end select nothing.
    for i in kl.grid(x.shape[0], by=1024):
        out[i] = x[i] + y[i]


@add.reference
def plain(x: kl.Array, y: kl.Array) -> kl.Array:
    return x + y


if __name__ == "__main__":
    kl.main(add)
