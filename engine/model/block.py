"""One post-LN encoder block, forward and backward."""

from functools import cached_property
from typing import NamedTuple

from torch import Tensor, nn

from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import Rows
from paribus.engine.model.layers import Affine, Dense, LayerNorm
from paribus.engine.model.noise import BlockDropout
from paribus.engine.model.shape import Shape
from paribus.kernels.contract.backend import Backend, Norm, Packing, Saved
from paribus.kernels.contract.mask import Mask


class BlockWeights(NamedTuple):
    heads: int
    qkv: Affine
    out: Affine
    attention_norm: Norm
    up: Affine
    down: Affine
    mlp_norm: Norm


class BlockGrads(NamedTuple):
    qkv: Tensor
    out: Tensor
    up: Tensor
    down: Tensor
    vectors: Tensor  # of all biases and norms, in the order of `BlockWeights`
    end: int  # of the four matrices in the flat buffer


class BlockActivations(NamedTuple):
    x: Tensor
    attention: Saved
    context: Tensor
    attention_norm: Saved
    hidden: Tensor
    gelu: Saved
    mlp_norm: Saved
    only: Rows | None


def forward(
    x: Tensor, w: BlockWeights, mask: Mask, packing: Packing, drop: BlockDropout, only: Rows | None, ops: Backend
) -> tuple[Tensor, BlockActivations]:
    """After attention no row depends on another, so if `only` some rows are wanted, the others stop there."""
    qkv = ops.linear(x, w.qkv.weight, w.qkv.bias)
    context, attention = ops.attention(qkv, w.heads, mask, packing, drop.attention)
    skip = x
    if only:
        context, skip, packing = only.take(context), only.take(x), only.packing
    out = ops.linear(context, w.out.weight)
    hidden, attention_norm = ops.residual_norm(out, w.out.bias, skip, w.attention_norm, packing, drop.after_attention)

    up = ops.linear(hidden, w.up.weight)
    activated, gelu = ops.bias_gelu(up, w.up.bias)
    down = ops.linear(activated, w.down.weight)
    y, mlp_norm = ops.residual_norm(down, w.down.bias, hidden, w.mlp_norm, packing, drop.after_mlp)
    return y, BlockActivations(x, attention, context, attention_norm, hidden, gelu, mlp_norm, only)


def backward(
    grad: Tensor, w: BlockWeights, saved: BlockActivations, into: BlockGrads, adds: bool, ops: Backend
) -> Tensor:
    """The gradient of `x`. Those of the parameters go `into` their places."""
    mlp = ops.residual_norm_backward(grad, saved.mlp_norm)
    grad = ops.linear_input_grad(mlp.x, w.down.weight)
    activated, up_sums = ops.bias_gelu_backward(grad, saved.gelu)
    ops.linear_weight_grad(mlp.x, activated, into.down, adds)
    ops.linear_weight_grad(grad, saved.hidden, into.up, adds)
    grad = ops.linear_input_grad(grad, w.up.weight, into=mlp.residual)

    attended = ops.residual_norm_backward(grad, saved.attention_norm)
    ops.linear_weight_grad(attended.x, saved.context, into.out, adds)
    grad, skip = ops.linear_input_grad(attended.x, w.out.weight), attended.residual
    if saved.only:
        grad, skip = saved.only.spread(grad), saved.only.spread(skip)
    grad, qkv_sums = ops.attention_backward(grad, saved.attention)
    ops.add_sums([qkv_sums, attended.sums, up_sums, mlp.sums], into.vectors)
    ops.linear_weight_grad(grad, saved.x, into.qkv, adds)
    return ops.linear_input_grad(grad, w.qkv.weight, into=skip)


class Block(nn.Module):
    def __init__(self, shape: Shape, compute: Compute) -> None:
        super().__init__()
        self.qkv = Dense(shape.hidden, 3 * shape.hidden)
        self.out = Dense(shape.hidden, shape.hidden)
        self.attention_norm = LayerNorm(shape.hidden, shape.eps)
        self.up = Dense(shape.hidden, shape.intermediate)
        self.down = Dense(shape.intermediate, shape.hidden)
        self.mlp_norm = LayerNorm(shape.hidden, shape.eps)
        self.heads = shape.heads
        self.compute = compute

    @cached_property
    def weights(self) -> BlockWeights:
        compute = self.compute
        return BlockWeights(
            heads=self.heads,
            qkv=Affine(compute.cast(self.qkv.weight), compute.cast(self.qkv.bias)),
            out=self.out.read(compute),
            attention_norm=self.attention_norm.read(),
            up=self.up.read(compute),
            down=self.down.read(compute),
            mlp_norm=self.mlp_norm.read(),
        )

    @cached_property
    def grads(self) -> BlockGrads:
        flat, layers = self.compute.flat, (self.qkv, self.out, self.up, self.down)
        qkv, out, up, down = (self.compute.grad_of(layer.weight) for layer in layers)
        vectors = flat.grads_between(self.qkv.bias, self.mlp_norm.bias)
        return BlockGrads(qkv, out, up, down, vectors, flat.end_of(self.qkv.weight))

    @cached_property
    def spare(self) -> Tensor | None:
        """The matrices' gradients as memory for activations, unless gaps lie among them, which must stay zero."""
        memory = self.compute.flat.grads_between(self.down.weight, self.qkv.weight)
        is_whole = len(memory) == sum(grad.numel() for grad in self.grads[:4])
        return memory.view(self.compute.dtype) if is_whole and memory.is_cpu else None
