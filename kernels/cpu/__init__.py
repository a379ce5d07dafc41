"""The C++ backend, in fp32 and bf16. These modules allocate the outputs, and the kernels in `csrc/` fill them."""

import torch

from paribus.kernels.contract.unavailable import BackendUnavailable
from paribus.kernels.cpu.attention import attention, attention_backward
from paribus.kernels.cpu.bias_geglu import bias_geglu, bias_geglu_backward
from paribus.kernels.cpu.bias_gelu import bias_gelu, bias_gelu_backward
from paribus.kernels.cpu.cross_entropy import cross_entropy
from paribus.kernels.cpu.embedding import embedding, embedding_backward
from paribus.kernels.cpu.linear import linear, linear_input_grad, linear_weight_grad
from paribus.kernels.cpu.norm import (
    layer_norm,
    layer_norm_backward,
    residual_norm,
    residual_norm_backward,
    stream_norm,
    stream_norm_backward,
    stream_norm_result,
)
from paribus.kernels.cpu.rotary import rotary, rotary_backward
from paribus.kernels.cpu.sums import add_sums
from paribus.kernels.cpu.update import gradient_norm, update


def require(device: torch.device, dtype: torch.dtype) -> None:
    if device.type != "cpu":
        raise BackendUnavailable(f"the cpu backend cannot run on {device}. Set runtime.device=cpu, or another backend")
    if dtype == torch.float16:
        raise BackendUnavailable("the cpu backend has no fp16. Set train.precision=bf16 or runtime.backend=reference")
