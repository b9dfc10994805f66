"""Small networks of blocks that let a factor on each channel pass, or do not."""

from support.models import Net

C = 4


def excite(net, x, gate):
    squeezed = net("Relu", net.conv(net("GlobalAveragePool", x), C, 2, 1))
    return net("Mul", net(gate, net.conv(squeezed, 2, C, 1)), x)


def shuffle(net, x):
    return net("Reshape", net("Transpose", net("Reshape", x, [1, 2, 2, 6, 6]), perm=[0, 2, 1, 3, 4]), [1, C, 6, 6])


def split_and_join(net, x):
    first, second = net("Split", x, [1, 3], axis=1, outputs=2)
    return net("Concat", net.conv(second, 3, 3), first, axis=1)


PASSING = {
    "relu": lambda net, x: net("Relu", x),
    "leaky": lambda net, x: net("LeakyRelu", x, alpha=0.1),
    "prelu": lambda net, x: net("PRelu", x, net.random(C, 1, 1)),
    "depthwise": lambda net, x: net.conv(x, C, C, group=C),
    "grouped": lambda net, x: net.conv(x, C, C, group=2, bias=False),
    "transposed": lambda net, x: net("ConvTranspose", x, net.random(C, 2, 1, 1), net.random(C), group=2),
    "upsampling": lambda net, x: net(
        "ConvTranspose", net.conv(x, C, C, strides=[2, 2]), net.random(C, C, 2, 2), kernel_shape=[2, 2], strides=[2, 2]
    ),
    "batch norm": lambda net, x: net.batch_norm(x, C),
    "scale": lambda net, x: net("Mul", net.random(C, 1, 1), x),
    "scalars": lambda net, x: net("Sub", 0.5, net("Div", x, 3.0)),
    "bound": lambda net, x: net("Max", x, net.random(1, C, 1, 1)),
    "residual": lambda net, x: net("Add", x, net.conv(net("Relu", x), C, C)),
    "broadcast": lambda net, x: net("Add", x, net.conv(x, C, 1)),
    "max pool": lambda net, x: net("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "pad": lambda net, x: net("AveragePool", net("Pad", x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3]),
    "resize": lambda net, x: net("Resize", net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), "", [1.0, 1, 2, 2]),
    "excite": lambda net, x: excite(net, x, "Sigmoid"),
    "hard excite": lambda net, x: excite(net, x, "HardSigmoid"),
    "shuffle": shuffle,
    "split": split_and_join,
    "gather": lambda net, x: net("Gather", x, [3, 0, 0, 2], axis=1),
    "reverse": lambda net, x: net("Slice", x, [-1], [-9], [1], [-1]),
}
GATED = {
    "silu": lambda net, x: net("Mul", x, net("Sigmoid", x)),
    "hard swish": lambda net, x: net("HardSwish", x),
    "hard sigmoid": lambda net, x: net("Mul", net("HardSigmoid", x, alpha=0.3, beta=0.9), x),
    "spelled out": lambda net, x: net("Div", net("Mul", x, net("Clip", net("Add", x, 3.0), 0.0, 6.0)), 6.0),
    "relu6": lambda net, x: net("Clip", x, 0.0, 6.0),
}
PINNING = {
    "tanh": lambda net, x: net("Tanh", x),
    "square": lambda net, x: net("Mul", x, x),
    "softmax": lambda net, x: net("Softmax", x, axis=1),
    "filled pad": lambda net, x: net("MaxPool", net("Pad", x, [0, 0, 1, 1] * 2, 2.0), kernel_shape=[3, 3]),
    "offsets by pixel": lambda net, x: net("Add", x, net.random(6, 6)),
    "mean of channels": lambda net, x: net("Sub", x, net("ReduceMean", x, axes=[1])),
    "channels as rows": lambda net, x: net("Reshape", net("Relu", net("Reshape", x, [1, 3, 8, 6])), [1, C, 6, 6]),
}
BLOCKS = PASSING | GATED | PINNING


def network(names, seed=0, head="conv"):
    net = Net(seed=seed)
    x = net.conv(net.input(1, 3, 6, 6), 3, C)
    for name in names:
        x = BLOCKS[name](net, x)
    if head == "conv":
        return net.model(net.conv(x, C, 2, 1))
    weights = net.random(C * 36, 3)
    is_transposed = head == "transposed gemm"
    flat = net("Flatten", x)
    return net.model(net("Gemm", flat, weights.T if is_transposed else weights, 0.5, transB=int(is_transposed)))
