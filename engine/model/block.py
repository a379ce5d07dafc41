"""One encoder block, forward and backward. `sublayers` has its parts, and explains the `stream`."""

from functools import cached_property
from typing import NamedTuple

from torch import Tensor, nn

from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import Rows
from paribus.engine.model.layers import Dense, LayerNorm
from paribus.engine.model.noise import BlockDropout
from paribus.engine.model.rotary import turns
from paribus.engine.model.shape import Shape
from paribus.engine.model.sublayers import Attention, BranchGrads, Join, Mlp, Normed, held
from paribus.kernels.contract.backend import Backend, Packing, Saved
from paribus.kernels.contract.mask import UNBOUNDED, Mask


class BlockWeights(NamedTuple):
    attention: Attention
    after_attention: Join
    mlp: Mlp
    after_mlp: Join


class BlockGrads(NamedTuple):
    attention: BranchGrads
    mlp: BranchGrads
    vectors: Tensor  # of all biases and norms, in the order of `BlockWeights`
    end: int  # of the four matrices in the flat buffer


class BlockActivations(NamedTuple):
    attention: Saved
    after_attention: Saved
    mlp: Saved
    after_mlp: Saved
    only: Rows | None


def forward(
    x: Normed,
    stream: Tensor | None,
    w: BlockWeights,
    mask: Mask,
    packing: Packing,
    drop: BlockDropout,
    only: Rows | None,
    ops: Backend,
) -> tuple[Normed, BlockActivations]:
    """After attention no row depends on another, so if `only` some rows are wanted, the others stop there."""
    branch, attention = w.attention.forward(x, mask, packing, drop.attention, only, ops)
    if only:
        x, stream, packing = held(only.take(x.value)), None if stream is None else only.take(stream), only.packing
    x, after_attention = w.after_attention.forward(branch, x.value, stream, packing, drop.after_attention, ops)

    branch, mlp = w.mlp.forward(x, ops)
    x, after_mlp = w.after_mlp.forward(branch, x.value, stream, packing, drop.after_mlp, ops)
    return x, BlockActivations(attention, after_attention, mlp, after_mlp, only)


def backward(
    grad: Tensor,
    stream: Tensor | None,
    w: BlockWeights,
    saved: BlockActivations,
    into: BlockGrads,
    adds: bool,
    ops: Backend,
) -> tuple[Tensor, Tensor | None]:
    """The gradients of `x` and of the `stream`. Those of the parameters go `into` their places."""
    grad, skip, after_mlp = Join.backward(grad, stream, saved.after_mlp, ops)
    grad, mlp = w.mlp.backward(grad, skip, saved.mlp, into.mlp, adds, ops)

    grad, skip, after_attention = Join.backward(grad, stream, saved.after_attention, ops)
    if saved.only:
        skip, stream = (None if each is None else saved.only.spread(each) for each in (skip, stream))
    grad, attention = w.attention.backward(grad, skip, saved.attention, into.attention, adds, ops)
    ops.add_sums([attention, after_attention, mlp, after_mlp], into.vectors)
    return grad, stream


class Block(nn.Module):
    def __init__(self, shape: Shape, layer: int, compute: Compute) -> None:
        super().__init__()
        self.qkv = Dense(shape.hidden, 3 * shape.hidden, shape.bias)
        self.out = Dense(shape.hidden, shape.hidden, shape.bias)
        self.attention_norm = LayerNorm(shape.hidden, shape)
        self.up = Dense(shape.hidden, shape.projected, shape.bias)
        self.down = Dense(shape.intermediate, shape.hidden, shape.bias)
        self.mlp_norm = LayerNorm(shape.hidden, shape)
        self.shape, self.window = shape, shape.window_of(layer)
        self.compute = compute

    @cached_property
    def weights(self) -> BlockWeights:
        compute, shape, table = self.compute, self.shape, None
        out, up, down = (layer.read(compute) for layer in (self.out, self.up, self.down))
        if shape.position == "rotary":
            theta = shape.local_theta if self.window else shape.theta
            table = turns(shape.positions, shape.hidden // shape.heads, theta, out.weight.device)
        return BlockWeights(
            Attention(self.qkv.read_for_gemm(compute), out.weight, shape.heads, self.window or UNBOUNDED, table),
            Join(out.bias, self.attention_norm.read()),
            Mlp(up, down.weight, shape.mlp == "geglu"),
            Join(down.bias, self.mlp_norm.read()),
        )

    @cached_property
    def grads(self) -> BlockGrads:
        flat, layers = self.compute.flat, (self.qkv, self.out, self.up, self.down)
        qkv, out, up, down = (self.compute.grad_of(layer.weight) for layer in layers)
        vectors = flat.grads_between(self.qkv.bias, self.mlp_norm.bias)
        return BlockGrads(BranchGrads(qkv, out), BranchGrads(up, down), vectors, flat.end_of(self.qkv.weight))

    @cached_property
    def spare(self) -> Tensor | None:
        """The matrices' gradients as memory for activations, unless gaps lie among them, which must stay zero."""
        memory = self.compute.flat.grads_between(self.down.weight, self.qkv.weight)
        is_whole = len(memory) == sum(grad.numel() for grad in (*self.grads.attention, *self.grads.mlp))
        return memory.view(self.compute.dtype) if is_whole and memory.is_cpu else None
