"""Small networks and changed copies of them, for the tests of verify, extract and bisect."""

import numpy as np
import onnx
from onnx import numpy_helper

from support.models import Net, run


def classifier(blocks=3, side=12):
    """Residual blocks, so that tensors are read from further back than the last node."""
    net = Net()
    x = net.conv(net.input(1, 3, side, side, name="image"), 3, 4, name="stem")
    for block in range(blocks):
        branch = net("Tanh", net.conv(x, 4, 4, name=f"conv{block}"), name=f"act{block}")
        x = net("Add", x, branch, name=f"add{block}")
    return net.model(net.conv(x, 4, 5, name="head"))


def copy(model):
    return onnx.load_model_from_string(model.SerializeToString())


def node_of(model, name):
    return next(node for node in model.graph.node if node.name == name)


def with_weights_changed(model, name, factor=0.3):
    changed = copy(model)
    tensor = next(tensor for tensor in changed.graph.initializer if tensor.name == node_of(model, name).input[1])
    values = numpy_helper.to_array(tensor)
    noise = np.random.default_rng(5).normal(1, factor, values.shape)
    tensor.CopyFrom(numpy_helper.from_array((values * noise).astype(values.dtype), tensor.name))
    return changed


def with_inner_names_changed(model):
    """As another exporter would name them."""
    changed = copy(model)
    outputs = {value.name for value in changed.graph.output}
    inner = [name for node in changed.graph.node for name in node.output if name not in outputs]
    renames = {name: f"other_{number}x" for number, name in enumerate(inner)}
    for node in changed.graph.node:
        node.input[:] = [renames.get(name, name) for name in node.input]
        node.output[:] = [renames.get(name, name) for name in node.output]
    del changed.graph.value_info[:]
    return changed


def every_tensor(model, feeds):
    exposed = copy(model)
    exposed.graph.output.extend(exposed.graph.value_info)
    return dict(zip((value.name for value in exposed.graph.output), run(exposed, feeds), strict=True))


def in_8_bits(values):
    step = np.ptp(values) / 255
    return (np.rint(values / step) * step).astype("float32")


def names(result):
    return [diagnosis.name for diagnosis in result.diagnoses]
