"""Small networks in the forms that PyTorch's exporters write."""

import numpy as np

from support.models import Net

ROWS, WIDTH, CHOSEN = 12, 6, 4


def linear(net, x, columns=WIDTH):
    return net("MatMul", x, net.random(WIDTH, columns))


def guarded_attention(mask=None, *, trained=True, axis=-1):
    """Attention over `ROWS` tokens, with `Where(IsNaN(weights), 0, weights)` behind its Softmax."""
    net = Net()
    x = net.input(1, ROWS, WIDTH)
    queries, keys = (linear(net, x) if trained else x for _ in range(2))
    scores = net("MatMul", queries, net("Transpose", keys, perm=[0, 2, 1]))
    if mask is not None:
        scores = mask(net, scores)
    weights = net("Softmax", scores, axis=axis)
    net("MatMul", net("Where", net("IsNaN", weights), 0.0, weights), x)
    return net.model()


def ranked(net, batch=1):
    """Tokens, and the indices of the best of them."""
    tokens = net("Tanh", linear(net, net.input(batch, ROWS, WIDTH)))
    scores = net("Reshape", net("Add", linear(net, tokens, 1), 0.5), [batch, ROWS])
    return tokens, net("TopK", scores, [CHOSEN], axis=1, sorted=1, outputs=2)[1]


def selected_rows(net):
    tokens, best = ranked(net)
    return net("GatherElements", tokens, net("Tile", net("Unsqueeze", best, [-1]), [1, 1, WIDTH]), axis=1)


def selected_anchors(net):
    _, best = ranked(net)
    return net("Gather", net.random(1, ROWS, WIDTH), net("Reshape", best, [CHOSEN]), axis=1)


def pillars(net, index=None, dtype="int32"):
    """Features scattered into a 4 x 4 canvas. `index(net, coordinates)` gives their positions in it."""
    features = net("Relu", linear(net, net.input(CHOSEN, WIDTH)))
    coordinates = net.input(CHOSEN, 2, dtype=dtype)
    positions = (index or row_major)(net, coordinates, dtype)
    return net("Tanh", net("ScatterND", np.zeros((16, WIDTH), "float32"), positions, features))


def row_major(net, coordinates, dtype):
    y, x = (net("Gather", coordinates, column, axis=1) for column in (0, 1))
    flat = net("Add", net("Mul", y, np.array(4, dtype)), x)
    return net("Unsqueeze", net("Cast", flat, to=7), [-1])


def affine_grid(net, size=(1, 3, 4, 5), align_corners=0):
    rank = len(size) - 2
    theta = net("Tanh", net.input(size[0], rank, rank + 1))
    return net("AffineGrid", theta, list(size), align_corners=align_corners)


def in_float64(net, *steps):
    """Each step is an operator and its float64 constant."""
    x = net("Cast", net("Tanh", net.input(1, 3, 4, 4)), to=11)
    for op, constant in steps:
        x = net(op, x, np.full((1, 3, 1, 1), constant, "float64"))
    return net("Cast", x, to=1)
