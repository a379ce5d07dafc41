"""Every op in plain torch: the oracle for the other backends, and the backend for fp16 on a CPU.

Ops compute in fp32 (fp64 for fp64 inputs) and round once. Autograd makes their gradients, so that no hand
derivation is checked against itself.
"""

from paribus.kernels.reference.attention import attention, attention_backward
from paribus.kernels.reference.bias_geglu import bias_geglu, bias_geglu_backward
from paribus.kernels.reference.bias_gelu import bias_gelu, bias_gelu_backward
from paribus.kernels.reference.cross_entropy import cross_entropy
from paribus.kernels.reference.embedding import embedding, embedding_backward
from paribus.kernels.reference.linear import linear, linear_input_grad, linear_weight_grad
from paribus.kernels.reference.norm import (
    layer_norm,
    layer_norm_backward,
    residual_norm,
    residual_norm_backward,
    stream_norm,
    stream_norm_backward,
    stream_norm_result,
)
from paribus.kernels.reference.rotary import rotary, rotary_backward
from paribus.kernels.reference.sums import add_sums
from paribus.kernels.reference.update import gradient_norm, update
