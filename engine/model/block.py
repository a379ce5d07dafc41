"""One post-LN encoder block, forward and backward.

Each block is one autograd node, so that DDP can reduce its gradients while the block below runs its backward.
"""

from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.autograd import Function

from paribus.engine.model.compute import Compute
from paribus.engine.model.inputs import Rows
from paribus.engine.model.layers import Affine, Dense, LayerNorm
from paribus.engine.model.noise import BlockDropout
from paribus.engine.model.shape import Shape
from paribus.kernels.backend import Backend, Mask, Norm, Packing, Saved


class Weights(NamedTuple):
    heads: int
    qkv: Affine
    out: Affine
    attention_norm: Norm
    up: Affine
    down: Affine
    mlp_norm: Norm


class Activations(NamedTuple):
    x: Tensor
    attention: Saved
    context: Tensor
    attention_norm: Saved
    hidden: Tensor
    up: Tensor
    gelu: Tensor
    mlp_norm: Saved
    only: Rows | None


def forward(
    x: Tensor, w: Weights, mask: Mask, packing: Packing, drop: BlockDropout, only: Rows | None, ops: Backend
) -> tuple[Tensor, Activations]:
    """After attention no row depends on another, so if `only` some rows are wanted, the others stop there."""
    qkv = ops.linear(x, w.qkv.weight, w.qkv.bias)
    context, attention = ops.attention(qkv, w.heads, mask, packing, drop.attention)
    skip = x
    if only:
        context, skip, packing = only.take(context), only.take(x), only.packing
    out = ops.linear(context, w.out.weight)
    hidden, attention_norm = ops.residual_norm(out, w.out.bias, skip, w.attention_norm, packing, drop.after_attention)

    up = ops.linear(hidden, w.up.weight)
    gelu = ops.bias_gelu(up, w.up.bias)
    down = ops.linear(gelu, w.down.weight)
    y, mlp_norm = ops.residual_norm(down, w.down.bias, hidden, w.mlp_norm, packing, drop.after_mlp)
    return y, Activations(x, attention, context, attention_norm, hidden, up, gelu, mlp_norm, only)


def backward(grad: Tensor, w: Weights, saved: Activations, ops: Backend) -> tuple[Tensor, list[Tensor]]:
    """The gradient of `x`, and those of the parameters in the order of `Block.parameters()`."""
    mlp = ops.residual_norm_backward(grad, saved.mlp_norm)
    down = ops.linear_weight_grad(mlp.x, saved.gelu), mlp.bias
    grad = ops.linear_input_grad(mlp.x, w.down.weight)
    up_bias = ops.bias_gelu_backward(grad, saved.up, w.up.bias)
    up = ops.linear_weight_grad(grad, saved.hidden), up_bias
    grad = ops.linear_input_grad(grad, w.up.weight, into=mlp.residual)

    attended = ops.residual_norm_backward(grad, saved.attention_norm)
    out = ops.linear_weight_grad(attended.x, saved.context), attended.bias
    grad, skip = ops.linear_input_grad(attended.x, w.out.weight), attended.residual
    if saved.only:
        grad, skip = saved.only.spread(grad), saved.only.spread(skip)
    grad = ops.attention_backward(grad, saved.attention)
    qkv = ops.linear_weight_grad(grad, saved.x), ops.linear_bias_grad(grad)
    grad = ops.linear_input_grad(grad, w.qkv.weight, into=skip)
    return grad, [*qkv, *out, *attended.norm, *up, *down, *mlp.norm]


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

    def read(self) -> Weights:
        compute = self.compute
        return Weights(
            heads=self.heads,
            qkv=Affine(compute.cast(self.qkv.weight), compute.cast(self.qkv.bias)),
            out=self.out.read(compute),
            attention_norm=self.attention_norm.read(),
            up=self.up.read(compute),
            down=self.down.read(compute),
            mlp_norm=self.mlp_norm.read(),
        )

    def forward(self, x: Tensor, mask: Mask, packing: Packing, drop: BlockDropout, only: Rows | None = None) -> Tensor:
        how = mask, packing, drop, only
        y: Tensor = _Function.apply(self, how, x, *self.parameters())  # type: ignore[no-untyped-call]
        return y


class _Function(Function):
    @staticmethod
    def forward(
        ctx: Any, block: Block, how: tuple[Mask, Packing, BlockDropout, Rows | None], x: Tensor, *_: Tensor
    ) -> Tensor:
        weights, ops = block.read(), block.compute.ops
        y, saved = forward(x.detach(), weights, *how, ops)
        ctx.state = weights, saved, ops
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, parameter_grads = backward(grad.contiguous(), *ctx.state)
        del ctx.state  # the graph outlives its backward, and the activations must not
        return None, None, grad, *parameter_grads
