"""Running a network's convolutions in 8 bits."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from spkstream.extras import require
from spkstream_onnx.network import Network

log = logging.getLogger("spkstream")

_LEAST_COSINE = 0.95
"""Between the two networks' embeddings, less their means."""


def _convert(network: Network, examples: Sequence[np.ndarray], folder: Path) -> bytes:
    onnx, tools = require("onnx", extra="onnx"), require("onnxruntime.quantization", extra="onnx")
    model, given, folded, made = onnx.load_from_string(network.content), *(folder / f"{n}.onnx" for n in range(3))
    if not any(node.op_type == "Conv" for node in model.graph.node):
        return network.content
    if min(found.version for found in model.opset_import if found.domain in ("", "ai.onnx")) < 13:
        model = onnx.version_converter.convert_version(model, 13)  # The first with a scale for each channel.
    onnx.save(model, given)
    tools.quant_pre_process(given, folded, skip_symbolic_shape=True)
    inputs = iter([{network.input: features[None]} for features in examples])
    tools.quantize_static(
        folded,
        made,
        SimpleNamespace(get_next=lambda: next(inputs, None)),
        op_types_to_quantize=["Conv", "Add", "Relu"],
        # In CAM++ the last one gives the embedding, and costs nothing.
        nodes_to_exclude=[node.name for node in onnx.load(folded).graph.node if node.op_type == "Conv"][-1:],
        per_channel=True,
        reduce_range=True,  # With all 8 bits, AVX2's sums of products saturate.
        activation_type=tools.QuantType.QUInt8,
        extra_options={"CalibMovingAverage": True},
    )
    return made.read_bytes()


def _differences(network: Network, examples: Sequence[np.ndarray]) -> np.ndarray:
    embeddings = np.stack([network.run(features) for features in examples])
    return (embeddings - embeddings.mean(axis=0)).ravel()


def quantised(network: Network, examples: Sequence[np.ndarray]) -> Network:
    """Take each layer's range from these features. A network that would change too much is returned as it is."""
    try:
        with tempfile.TemporaryDirectory(prefix="spkstream-onnx-") as folder:
            small = Network(_convert(network, examples, Path(folder)), network.front_end)
        cosine = np.corrcoef(_differences(network, examples), _differences(small, examples))[0, 1]
    except Exception as error:  # Neither library's errors have a common base.
        log.warning("the network keeps its 32 bits, since it could not be converted to 8: %s", error)
        return network
    if not cosine >= _LEAST_COSINE:
        log.warning("the network keeps its 32 bits: in 8, its embeddings have a cosine of %.3f with its own", cosine)
        return network
    return small
