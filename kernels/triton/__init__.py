"""The GPU backend: hand-written Triton kernels around cuBLAS. docs/triton.md explains them.

No kernel uses an atomic or waits for the host. Arguments that change from step to step are marked `do_not_specialize`,
so the first step compiles all that later steps need.
"""

from paribus.kernels.triton.attention import attention, attention_backward
from paribus.kernels.triton.bias_geglu import bias_geglu, bias_geglu_backward
from paribus.kernels.triton.bias_gelu import bias_gelu, bias_gelu_backward
from paribus.kernels.triton.cross_entropy import cross_entropy
from paribus.kernels.triton.embedding import embedding, embedding_backward
from paribus.kernels.triton.linear import linear, linear_input_grad, linear_weight_grad
from paribus.kernels.triton.norm import (
    layer_norm,
    layer_norm_backward,
    residual_norm,
    residual_norm_backward,
    stream_norm,
    stream_norm_backward,
    stream_norm_result,
)
from paribus.kernels.triton.rotary import rotary, rotary_backward
from paribus.kernels.triton.runtime import has_tensor_cores, require
from paribus.kernels.triton.sums import add_sums
from paribus.kernels.triton.update import gradient_norm, update
