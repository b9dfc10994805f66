"""Small networks that lose accuracy in fixed point, each for a known reason, and frames for them."""

import numpy as np

import tidlcheck
from support.models import Net

SHAPE = (1, 3, 12, 12)


def frames(count=20, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *SHAPE)).astype("float32")


def simulate(model, calibration=None, data=None, **keywords):
    calibration = frames() if calibration is None else calibration
    data = frames(3, seed=1) if data is None else data
    return tidlcheck.simulate(model, calibration, data, **{"config": False, "calibration_iterations": 1, **keywords})


def _stem():
    net = Net()
    return net, net.conv(net.input(*SHAPE, name="image"), 3, 8, name="stem")


def healthy():
    net, x = _stem()
    return net.model(net.conv(net("Relu", x), 8, 4, name="head"))


def joined_head(name="join"):
    """Boxes in pixels and scores in one output."""
    net, x = _stem()
    boxes = net("Mul", net("Sigmoid", net.conv(x, 8, 4, 1)), 640.0)
    scores = net("Sigmoid", net.conv(x, 8, 3, 1))
    return net.model(net("Concat", boxes, scores, axis=1, name=name))


def uneven_depthwise():
    """The next layer undoes the sizes of the filters, so that the small ones matter as much as the large one."""
    net, x = _stem()
    sizes = np.array([8] + [0.15] * 7, "float32")
    x = net("Conv", x, net.random(8, 1, 3, 3) * sizes.reshape(8, 1, 1, 1), group=8, kernel_shape=[3, 3], name="uneven")
    return net.model(net("Conv", x, net.random(6, 8, 1, 1) / sizes.reshape(8, 1, 1), kernel_shape=[1, 1], name="head"))


def with_step(step):
    """`step` takes the net and a tensor, and adds the nodes that make the loss."""
    net, x = _stem()
    return net.model(net.conv(step(net, x), 8, 4, name="head"))
