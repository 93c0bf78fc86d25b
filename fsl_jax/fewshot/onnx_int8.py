"""An exported network's dense layers in int8. onnxruntime's own quantiser would scale a whole batch together."""

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from fsl_jax import ops
from fsl_jax.arrays import named_arrays
from fsl_jax.errors import UserError
from fsl_jax.models.encoder import Encoder
from fsl_jax.models.narrowing import narrowed

DOMAIN = "fsl_jax"
# `ops.int8_dense`, on unsigned bytes, for which onnxruntime has its quick kernels.
INT8_DENSE = """
<domain: "{domain}", opset_import: ["": {opset}]>
Int8Dense (x, kernel, steps) => (y) {{
    last = Constant <value = int64[1] {{-1}}> ()
    tiny = Constant <value = float {{1e-30}}> ()
    step = Constant <value = float {{0.007874016}}> ()
    middle = Constant <value = uint8 {{128}}> ()
    sizes = Abs(x)
    largest = ReduceMax(sizes, last)
    scale = Add(largest, tiny)
    scaled = Div(x, scale)
    rows = QuantizeLinear(scaled, step, middle)
    sums = MatMulInteger(rows, kernel, middle)
    product = Cast <to = 1> (sums)
    by_columns = Mul(product, steps)
    row_steps = Mul(scale, step)
    y = Mul(by_columns, row_steps)
}}
"""
# Seven bits, since CPUs without VNNI would saturate on eight.
LARGEST_WEIGHT = 63


def store_in_int8(model: onnx.ModelProto, encoder: Encoder) -> None:
    """Changes the layers that the precision `int8` does."""
    arrays, graph = named_arrays(encoder), model.graph
    narrow = named_arrays(narrowed(encoder.replace(precision="int8")))
    kernels = {np.asarray(arrays[name]).tobytes() for name, array in narrow.items() if array.dtype == np.int8}
    weights = {tensor.name: tensor for tensor in graph.initializer if to_array(tensor).tobytes() in kernels}
    if not weights:
        raise UserError(f"The backbone {encoder.architecture.backbone} has no dense layers to store in int8.")
    for name, tensor in weights.items():
        kernel, steps = ops.in_int8(to_array(tensor), axis=0, largest=LARGEST_WEIGHT)
        tensor.CopyFrom(from_array(kernel, name))
        graph.initializer.append(from_array(steps[0], f"{name}_steps"))
    for node in graph.node:
        if weights.keys() & node.input[1:2]:  # The converter writes a product as MatMul, Einsum or Gemm.
            node.op_type, node.domain = "Int8Dense", DOMAIN
            node.input[2:] = [f"{node.input[1]}_steps"]
            node.ClearField("attribute")
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    model.functions.append(onnx.parser.parse_function(INT8_DENSE.format(domain=DOMAIN, opset=opset)))
    model.opset_import.append(onnx.helper.make_opsetid(DOMAIN, 1))
    used = {name for node in graph.node for name in node.input}
    for unused in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(unused)
    graph.ClearField("value_info")
