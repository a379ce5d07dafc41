"""Each op at the size that a step gives it: our kernels, the same in torch's own ops, and the least work it takes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import starmap
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from paribus.bench.harness.workload import Workload
from paribus.engine.model.head import MAX_LOGITS
from paribus.engine.train.optim.nvidia import ApexUpdate, apex_problem
from paribus.kernels.check.samples import Samples
from paribus.kernels.contract.backend import ALIGNMENT, CHUNK, Backend, FlatState, Norm, Rule, Sums, Tables, round_up
from paribus.kernels.contract.dropout import Dropout, site_key
from paribus.kernels.contract.mask import CAUSAL, NAMED_MASKS, REVERSE, UNBOUNDED, Mask
from paribus.kernels.reference.attention import visible

Forward = Callable[..., Tensor]
Backward = Callable[[Tensor], object]


class Need(NamedTuple):
    bytes: int
    flops: int = 0  # of GEMMs


@dataclass(frozen=True)
class Case:
    """Both sides take fresh copies of `inputs`, and must return the gradients of all of them, if the op has any."""

    name: str
    inputs: list[Tensor]
    ours: Callable[..., tuple[Tensor, Backward]]
    theirs: Callable[..., Tensor]
    needs: dict[str, Need]  # for `forward` and perhaps `backward`, or for `both` if our forward includes its backward


def _each_way(forward: Need, backward: Need) -> dict[str, Need]:
    return {"forward": forward, "backward": backward}


def _one_way(name: str, inputs: list[Tensor], ours: Forward, theirs: Forward, size: int | None = None) -> Case:
    needs = {"forward": Need(size or sum(x.nbytes for x in inputs))}
    return Case(name, inputs, lambda *inputs: (ours(*inputs), lambda _: ()), theirs, needs)


class Cases:
    def __init__(self, workload: Workload, ops: Backend) -> None:
        settings, sequences = workload.settings, workload.micro_batch_size
        self.ops, self.shape, self.dtype = ops, workload.shape, workload.dtype
        self.make, self.length = Samples(self.dtype, workload.device), settings.train.seq_len
        self.packing, self.tokens = self.make.packing([self.length] * sequences), sequences * self.length
        self.dropout = Dropout(settings.model.dropout, site_key(0))
        self.attention_dropout = Dropout(settings.model.attention_dropout, site_key(1))
        self.optim = settings.optim
        self.matrix = self.tokens * self.shape.hidden * self.dtype.itemsize  # bytes

    def __iter__(self) -> Iterator[Case]:
        yield from starmap(self.attention, (NAMED_MASKS | {"window of 64": Mask(UNBOUNDED, 64)}).items())
        yield from (self.linear(), self.bias_gelu(), self.residual_norm(), self.layer_norm(), self.embedding())
        yield from [self.rotary()] if self.shape.hidden // self.shape.heads % 2 == 0 else []
        yield from (self.bias_geglu(), self.stream_norm())
        yield from (self.cross_entropy(), self.sums(), self.gradient_norm(), *self.updates())

    def attention(self, name: str, mask: Mask) -> Case:
        """SDPA has no reverse mask, so there it does the same work under the causal one."""
        ops, heads, hidden, dropout = self.ops, self.shape.heads, self.shape.hidden, self.attention_dropout
        is_causal = mask in (CAUSAL, REVERSE)
        seen = visible(self.length, torch.tensor(mask.prefix, device=self.make.device), mask.window)
        given = seen if mask.window < UNBOUNDED else None

        def ours(qkv: Tensor) -> tuple[Tensor, Backward]:
            context, saved = ops.attention(qkv, heads, mask, self.packing, dropout)
            return context, lambda grad: ops.attention_backward(grad, saved)[0]

        def theirs(qkv: Tensor) -> Tensor:
            q, k, v = (x.transpose(1, 2) for x in qkv.view(-1, self.length, 3, heads, hidden // heads).unbind(2))
            context = F.scaled_dot_product_attention(q, k, v, given, dropout.rate, is_causal)
            return context.transpose(1, 2).reshape(-1, hidden)

        flops = 4 * self.tokens * hidden * int(seen.sum()) // self.length
        needs = _each_way(Need(4 * self.matrix, flops), Need(8 * self.matrix, 2 * flops))
        return Case(f"attention, {name}", [self._activation(3 * hidden)], ours, theirs, needs)

    def linear(self) -> Case:
        ops, hidden, wide = self.ops, self.shape.hidden, self.shape.projected

        def ours(x: Tensor, weight: Tensor) -> tuple[Tensor, Backward]:
            def backward(grad: Tensor) -> object:
                ops.linear_weight_grad(grad, x, weight_grad, False)
                return ops.linear_input_grad(grad, weight), weight_grad

            return ops.linear(x, weight), backward

        inputs = [self._activation(hidden), self.make.activation(wide, hidden)]
        weight_grad = self.make.parameter(wide, hidden)
        size = sum(x.nbytes for x in inputs) + self.matrix * wide // hidden
        flops = 2 * self.tokens * hidden * wide
        return Case("linear", inputs, ours, F.linear, _each_way(Need(size, flops), Need(2 * size, 2 * flops)))

    def bias_gelu(self) -> Case:
        ops, wide = self.ops, self.shape.intermediate

        def ours(x: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
            out, saved = ops.bias_gelu(x, bias)
            return out, lambda grad: (grad, self._finish(ops.bias_gelu_backward(grad, saved)[1]))

        x = self._activation(wide)
        needs = _each_way(Need(2 * x.nbytes), Need(3 * x.nbytes))
        return Case("bias GELU", [x, self.make.parameter(wide)], ours, lambda x, b: F.gelu(x + b.to(x.dtype)), needs)

    def bias_geglu(self) -> Case:
        ops, wide = self.ops, 2 * self.shape.intermediate

        def ours(x: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
            out, saved = ops.bias_geglu(x, bias)

            def backward(grad: Tensor) -> object:
                x_grad, _, sums = ops.bias_geglu_backward(grad, saved)
                return x_grad, self._finish(sums)

            return out, backward

        def theirs(x: Tensor, bias: Tensor) -> Tensor:
            a, b = (x + bias.to(x.dtype)).chunk(2, 1)
            return F.gelu(a) * b

        x = self._activation(wide)
        needs = _each_way(Need(3 * x.nbytes // 2), Need(5 * x.nbytes // 2))
        return Case("bias GeGLU", [x, self.make.parameter(wide)], ours, theirs, needs)

    def rotary(self) -> Case:
        """Torch's side rotates as Transformers does, and joins the result again."""
        ops, heads, positions = self.ops, self.shape.heads, self.packing.positions
        turns = self.make.turns(self.length, self.shape.hidden // heads)
        cos, sin = (half.repeat(1, 2)[positions, None, None].to(self.dtype) for half in turns.chunk(2, 1))

        def ours(qkv: Tensor) -> tuple[Tensor, Backward]:
            def backward(grad: Tensor) -> object:
                ops.rotary_backward(grad, turns, positions)
                return grad

            ops.rotary(qkv, turns, positions)
            return qkv, backward

        def theirs(qkv: Tensor) -> Tensor:
            turned, values = qkv.view(self.tokens, 3, heads, -1).split_with_sizes([2, 1], 1)
            a, b = turned.chunk(2, 3)
            return torch.cat([turned * cos + torch.cat([-b, a], 3) * sin, values], 1).flatten(1)

        needs = _each_way(Need(4 * self.matrix), Need(5 * self.matrix))
        return Case("rotary", [self._activation(3 * self.shape.hidden)], ours, theirs, needs)

    def stream_norm(self) -> Case:
        ops, hidden = self.ops, self.shape.hidden

        def ours(x: Tensor, bias: Tensor, stream: Tensor, weight: Tensor, shift: Tensor) -> tuple[Tensor, Backward]:
            norm = Norm(weight, shift, self.shape.eps)
            out, saved = ops.stream_norm(x, bias, stream, norm, self.packing, self.dropout)

            def backward(grad: Tensor) -> object:
                ops.stream_norm_result(saved)
                x_grad, sums = ops.stream_norm_backward(grad, stream_grad, saved)
                bias_grad, *norm_grads = self._finish(sums).chunk(3)
                return x_grad, bias_grad, stream_grad, norm_grads

            return out, backward

        def theirs(x: Tensor, bias: Tensor, stream: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
            return self._norm(stream + F.dropout(x + bias.to(x.dtype), self.dropout.rate), weight, shift).to(x.dtype)

        inputs = [self._activation(hidden), self.make.parameter(hidden), self.make.parameter(self.tokens, hidden)]
        stream_grad, both_ways = torch.zeros_like(inputs[2]), 2 * inputs[2].nbytes
        needs = _each_way(Need(2 * self.matrix + both_ways), Need(3 * self.matrix + both_ways))
        return Case("stream norm", [*inputs, *self.make.norm(hidden)[:2]], ours, theirs, needs)

    def residual_norm(self) -> Case:
        ops, hidden = self.ops, self.shape.hidden

        def ours(x: Tensor, bias: Tensor, residual: Tensor, weight: Tensor, shift: Tensor) -> tuple[Tensor, Backward]:
            norm = Norm(weight, shift, self.shape.eps)
            out, saved = ops.residual_norm(x, bias, residual, norm, self.packing, self.dropout)

            def backward(grad: Tensor) -> object:
                grads = ops.residual_norm_backward(grad, saved)
                bias_grad, *norm_grads = self._finish(grads.sums).chunk(3)
                return grads.x, bias_grad, grads.residual, norm_grads

            return out, backward

        def theirs(x: Tensor, bias: Tensor, residual: Tensor, weight: Tensor, shift: Tensor) -> Tensor:
            return self._norm(F.dropout(x + bias.to(x.dtype), self.dropout.rate) + residual, weight, shift)

        inputs = [self._activation(hidden), self.make.parameter(hidden), self._activation(hidden)]
        needs = _each_way(Need(3 * self.matrix), Need(4 * self.matrix))
        return Case("residual norm", [*inputs, *self.make.norm(hidden)[:2]], ours, theirs, needs)

    def layer_norm(self) -> Case:
        ops, hidden = self.ops, self.shape.hidden

        def ours(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
            out, saved = ops.layer_norm(x, Norm(weight, bias, self.shape.eps))

            def backward(grad: Tensor) -> object:
                x_grad, sums = ops.layer_norm_backward(grad, saved)
                return x_grad, self._finish(sums).chunk(2)

            return out, backward

        needs = _each_way(Need(2 * self.matrix), Need(3 * self.matrix))
        return Case("layer norm", [self._activation(hidden), *self.make.norm(hidden)[:2]], ours, self._norm, needs)

    def embedding(self) -> Case:
        ops, shape, make = self.ops, self.shape, self.make
        sizes = shape.vocabulary, shape.positions if shape.position == "learned" else 0, shape.segments
        tokens, segments = make.ids(self.tokens, shape.vocabulary), make.ids(self.tokens, shape.segments or 1)

        def placed(present: Iterable[Tensor]) -> Tables:
            left = iter(present)
            return Tables(next(left), *(next(left) if rows else None for rows in sizes[1:]))

        def ours(*inputs: Tensor) -> tuple[Tensor, Backward]:
            tables, norm = placed(inputs), Norm(inputs[-2], inputs[-1], shape.eps)
            out, saved = ops.embedding(tokens, segments, tables, norm, self.packing, self.dropout, self.dtype)

            def backward(grad: Tensor) -> object:
                grads = placed(map(torch.zeros_like, tables.present()))
                return grads.present(), self._finish(ops.embedding_backward(grad, saved, grads)).chunk(2)

            return out, backward

        def theirs(*inputs: Tensor) -> Tensor:
            ids = placed(inputs).indices(tokens, self.packing.positions, segments)
            x = reduce(torch.add, map(F.embedding, ids, inputs))
            return F.dropout(self._norm(x, *inputs[-2:]).to(self.dtype), self.dropout.rate)

        tables = [make.parameter(rows, shape.hidden) for rows in sizes if rows]
        rows = 4 * self.tokens * shape.hidden
        needs = _each_way(Need(rows + self.matrix), Need(2 * self.matrix + tables[0].nbytes))
        return Case("embedding", [*tables, *make.norm(shape.hidden)[:2]], ours, theirs, needs)

    def cross_entropy(self) -> Case:
        words = round_up(self.shape.vocabulary, ALIGNMENT)
        rows = min(self.tokens, max(MAX_LOGITS // words, 1))
        logits, targets = self.make.activation(rows, words), self.make.ids(rows, words)
        long_targets, scale = targets.long(), self.make.scalar(1.0)

        def ours(logits: Tensor, bias: Tensor) -> tuple[Tensor, Backward]:
            losses, sums = self.ops.cross_entropy(logits, bias, targets, scale)
            return losses.sum(), lambda _: (logits, self._finish(sums))

        def theirs(logits: Tensor, bias: Tensor) -> Tensor:
            return F.cross_entropy(logits + bias.to(logits.dtype), long_targets, reduction="sum")

        needs = {"both": Need(2 * logits.nbytes)}
        return Case("cross-entropy", [logits, self.make.parameter(words)], ours, theirs, needs)

    def sums(self) -> Case:
        """A block's, with as many rows as a GPU's kernels leave."""
        hidden = self.shape.hidden
        parts = [self.make.parameter(256, width) for width in (*[3 * hidden] * 3, self.shape.projected)]

        def theirs(*parts: Tensor) -> Tensor:
            return torch.cat([part.sum(0) for part in parts])

        return _one_way("column sums", parts, lambda *parts: self._finish(*map(Sums, parts)), theirs)

    def gradient_norm(self) -> Case:
        sizes = [CHUNK * chunks for chunks in self._matrices()]

        def theirs(grads: Tensor) -> Tensor:
            return torch.stack(torch._foreach_norm(grads.split_with_sizes(sizes))).square().sum().sqrt()

        return _one_way("gradient norm", [self.make.parameter(sum(sizes))], self.ops.gradient_norm, theirs)

    def updates(self) -> Iterator[Case]:
        """Beside torch's fused AdamW and a copy. Where apex is built, it has a row of its own."""
        optim, state = self.optim, self.make.flat_state(self._matrices())
        rule = Rule(optim.betas, optim.eps, optim.weight_decay, is_lamb=False)
        controls, copies = self.make.controls(rule, lr=optim.lr), state.copies
        steps, divisor = [controls.updates.float()], 1 / controls.factor

        def ours(*buffers: Tensor) -> Tensor:
            self.ops.update(FlatState._make((*buffers, *state[4:])), rule, controls)
            return buffers[0]

        def theirs(masters: Tensor, grads: Tensor, means: Tensor, squares: Tensor) -> Tensor:
            torch._fused_adamw_(
                [masters], [grads], [means], [squares], [], steps,
                lr=optim.lr, beta1=rule.betas[0], beta2=rule.betas[1], weight_decay=rule.weight_decay, eps=rule.eps,
                amsgrad=False, maximize=False, grad_scale=divisor,
            )  # fmt: skip
            if copies is not None:
                copies.copy_(masters)
            return masters

        size = 7 * state.masters.nbytes + (0 if copies is None else copies.nbytes)
        yield _one_way("update", list(state[:4]), ours, theirs, size)
        if state.masters.is_cuda and not apex_problem():
            apex = ApexUpdate(state, rule)

            def by_apex(masters: Tensor, *_: Tensor) -> Tensor:
                apex(controls)  # on the buffers that it was set up with
                return masters

            yield _one_way("update, by apex", list(state[:4]), by_apex, theirs, size)

    def _matrices(self) -> list[int]:
        """The chunks of one block's matrices and of the word table."""
        shape, hidden = self.shape, self.shape.hidden
        heights = 3 * hidden, hidden, shape.projected, shape.intermediate, shape.vocabulary
        return [-(-rows * hidden // CHUNK) for rows in heights]

    def _finish(self, *sums: Sums) -> Tensor:
        total = sums[0].rows.new_zeros(sum(each.rows.shape[1] for each in sums))
        self.ops.add_sums(sums, total)
        return total

    def _activation(self, width: int) -> Tensor:
        return self.make.activation(self.tokens, width)

    def _norm(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, weight.shape, weight.to(x.dtype), bias.to(x.dtype), self.shape.eps)
