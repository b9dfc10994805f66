"""Small detectors of each family, with their decoding written as the usual exporters write it."""

import itertools
import math

import numpy as np

from support.models import Net

WIDTH, HEIGHT = 96, 64
YOLO_ANCHORS = [[(10, 13), (16, 30), (33, 23)], [(30, 61), (62, 45), (59, 119)]]


def pyramid(net, levels=2, name="image"):
    """Features of 8 channels at strides 8, 16 and so on, each with its stride, rows and columns."""
    x = net.input(1, 3, HEIGHT, WIDTH, name=name)
    rows, columns, found = HEIGHT, WIDTH, []
    for index in range(levels + 2):
        weights = net.random(8, 8 if index else 3, 3, 3) / 4
        x = net("Relu", net("Conv", x, weights, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
        rows, columns = math.ceil(rows / 2), math.ceil(columns / 2)
        found.append((x, 2 ** (index + 1), rows, columns))
    return found[2:]


def head(net, x, channels):
    return net("Conv", x, net.random(channels, 8, 1, 1) / 4, net.random(channels) / 2, kernel_shape=[1, 1])


def part(net, x, start, end, axis=-1):
    return net("Slice", x, [start], [end], [axis])


def grid(rows, columns):
    return np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).astype("float32")


def yolo(version, classes=4, decode=True, sway=1.0, extra=0, name="image"):
    """Version 7 has its implicit layers and one Split. `sway` is YOLOv4's factor; `extra` are channels of landmarks."""
    net, outputs, each = Net(), [], 5 + classes + extra
    for (x, stride, rows, columns), anchors in zip(pyramid(net, name=name), YOLO_ANCHORS, strict=True):
        if version == 7:
            x = net("Add", x, net.random(1, 8, 1, 1))
        x = head(net, x, 3 * each)
        if version == 7:
            x = net("Mul", x, 1 + net.random(1, 3 * each, 1, 1) / 4)
        if not decode:
            outputs.append(x)
            continue
        x = net("Transpose", net("Reshape", x, [1, 3, each, rows, columns]), perm=[0, 1, 3, 4, 2])
        sizes, cells = np.array(anchors, "float32").reshape(1, 3, 1, 1, 2), grid(rows, columns)
        if version == 3:
            centre = net("Mul", net("Sigmoid", part(net, x, 0, 2)), sway)
            centre = net("Mul", net("Add", centre, cells), float(stride))
            size = net("Mul", net("Exp", part(net, x, 2, 4)), sizes)
            rest = [net("Sigmoid", part(net, x, 4, 5 + classes)), *([part(net, x, 5 + classes, each)] if extra else [])]
        elif version == 5:
            xy, wh, *rest = net("Split", net("Sigmoid", x), [2, 2, each - 4], axis=4, outputs=3)
            centre = net("Mul", net("Add", net("Mul", xy, 2.0), cells - 0.5), float(stride))
            size = net("Mul", net("Pow", net("Mul", wh, 2.0), 2.0), sizes)
        else:
            xy, wh, *rest = net("Split", net("Sigmoid", x), [2, 2, each - 4], axis=4, outputs=3)
            centre = net("Add", net("Mul", xy, 2.0 * stride), (cells - 0.5) * stride)
            size = net("Mul", net("Pow", wh, 2.0), 4 * sizes)
        outputs.append(net("Reshape", net("Concat", centre, size, *rest, axis=4), [1, -1, each]))
    return net.model(net("Concat", *outputs, axis=1)) if decode else net.model(*outputs)


def yolox(classes=4, squash_first=True, decode=True):
    """The official export applies its Sigmoids before it joins a level's three layers."""
    net, rows_of, cells, strides = Net(), [], [], []
    for x, stride, rows, columns in pyramid(net):
        scores = [head(net, x, classes), head(net, x, 1)]
        scores = [net("Sigmoid", score) for score in scores] if squash_first else scores
        joined = net("Concat", head(net, x, 4), scores[1], scores[0], axis=1)
        rows_of.append(net("Reshape", joined, [1, 5 + classes, -1]))
        cells.append(grid(rows, columns).reshape(-1, 2))
        strides.append(np.full((rows * columns, 1), stride, "float32"))
    x = net("Transpose", net("Concat", *rows_of, axis=2), perm=[0, 2, 1])
    if decode:
        centre = net("Mul", net("Add", part(net, x, 0, 2), np.vstack(cells)), np.vstack(strides))
        size = net("Mul", net("Exp", part(net, x, 2, 4)), np.vstack(strides))
        rest = part(net, x, 4, 5 + classes)
        net("Concat", centre, size, rest if squash_first else net("Sigmoid", rest), axis=2)
    return net.model()


def yolov8(classes=4, masks=0):
    """With `masks`, it has their coefficients and prototypes too."""
    net, rows_of, centres, strides = Net(), [], [], []
    levels = pyramid(net)
    for x, stride, rows, columns in levels:
        joined = net("Concat", *(head(net, x, size) for size in (64, classes, masks) if size), axis=1)
        rows_of.append(net("Reshape", joined, net("Concat", part(net, net("Shape", joined), 0, 2, 0), [-1], axis=0)))
        centres.append(grid(rows, columns).reshape(-1, 2).T + 0.5)
        strides.append(np.full(rows * columns, stride, "float32"))
    x = net("Concat", *rows_of, axis=2)
    bins = net("Transpose", net("Reshape", part(net, x, 0, 64, 1), [1, 4, 16, -1]), perm=[0, 2, 1, 3])
    means = net("Conv", net("Softmax", bins, axis=1), np.arange(16, dtype="float32").reshape(1, 16, 1, 1))
    sides = net("Reshape", means, [1, 4, -1])
    low = net("Sub", np.hstack(centres), part(net, sides, 0, 2, 1))
    high = net("Add", np.hstack(centres), part(net, sides, 2, 4, 1))
    box = net("Concat", net("Div", net("Add", low, high), 2.0), net("Sub", high, low), axis=1)
    rest = [net("Sigmoid", part(net, x, 64, 64 + classes, 1)), part(net, x, 64 + classes, 64 + classes + masks, 1)]
    outputs = [net("Concat", net("Mul", box, np.hstack(strides)), *rest[: 1 + bool(masks)], axis=1)]
    if masks:
        prototypes = head(net, net("Resize", levels[0][0], "", [1.0, 1.0, 2.0, 2.0]), masks)
        outputs.append(net("Mul", prototypes, net("Sigmoid", prototypes)))
    model = net.model(*outputs)
    shape = model.graph.output[0].type.tensor_type.shape
    del shape.dim[:]
    for size in (1, 4 + classes + masks, sum(map(len, strides))):
        shape.dim.add(dim_value=size)
    return model


def yolo26(classes=3, best=None):
    """With `best`, it ends as the NMS-free export does: in rows of corners, score and label."""
    net, boxes, scores, centres, strides = Net(), [], [], [], []
    for x, stride, rows, columns in pyramid(net):
        boxes.append(net("Reshape", head(net, x, 4), [1, 4, -1]))
        scores.append(net("Reshape", head(net, x, classes), [1, classes, -1]))
        centres.append(grid(rows, columns).reshape(-1, 2).T + 0.5)
        strides.append(np.full(rows * columns, stride, "float32"))
    sides, shares = net("Concat", *boxes, axis=2), net("Sigmoid", net("Concat", *scores, axis=2))
    low = net("Sub", np.hstack(centres), part(net, sides, 0, 2, 1))
    high = net("Add", np.hstack(centres), part(net, sides, 2, 4, 1))
    corners = net("Mul", net("Concat", low, high, axis=1), np.hstack(strides))
    if best is None:
        return net.model(net("Transpose", corners, perm=[0, 2, 1]), shares)
    values, places = net("TopK", net("Flatten", net("Transpose", shares, perm=[0, 2, 1])), [best], outputs=2)
    rows = net("Tile", net("Unsqueeze", net("Div", places, [classes]), [2]), [1, 1, 4])
    picked = net("GatherElements", net("Transpose", corners, perm=[0, 2, 1]), rows, axis=1)
    labels = net("Cast", net("Mod", places, [classes]), to=1)
    return net.model(net("Concat", picked, net("Unsqueeze", values, [2]), net("Unsqueeze", labels, [2]), axis=2))


def anchored(sizes_of, offset, classes, variances, softmax, *, levels=3, y_first=False, ending=None):
    """`sizes_of(level, stride)` gives the anchors. `ending(net, boxes, scores)` gives the outputs."""
    net, boxes, scores, priors = Net(), [], [], []
    for level, (x, stride, rows, columns) in enumerate(pyramid(net, levels)):
        sizes = sizes_of(level, stride)
        for found, each in ((scores, classes), (boxes, 4)):
            moved = net("Transpose", head(net, x, len(sizes) * each), perm=[0, 2, 3, 1])
            found.append(net("Reshape", moved, [1, -1, each]))
        centres = (grid(rows, columns).reshape(-1, 2) + offset) * stride
        priors += [(*centre, *size) for centre, size in itertools.product(centres, sizes)]
    priors = np.array(priors, "float32") / (np.array([WIDTH, HEIGHT] * 2, "float32") if softmax else 1)
    priors = priors[:, [1, 0, 3, 2]] if y_first else priors
    offsets = net("Mul", net("Concat", *boxes, axis=1), np.array(variances, "float32"))
    centre = net("Add", net("Mul", part(net, offsets, 0, 2), priors[:, 2:]), priors[:, :2])
    half = net("Mul", net("Exp", net("Min", part(net, offsets, 2, 4), 4.1)), priors[:, 2:] / 2)
    corners = net("Concat", net("Sub", centre, half), net("Add", centre, half), axis=2)
    logits = net("Concat", *scores, axis=1)
    shares = net("Softmax", logits, axis=2) if softmax else net("Sigmoid", logits)
    return net.model(*(ending(net, corners, shares) if ending else (corners, shares)))


def ssd(classes=5, steps=(12, 30, 51, 80), **more):
    def sizes_of(level, _):
        side = steps[level]
        ratios = [math.sqrt(ratio) for ratio in (2, 1 / 2, 3, 1 / 3)[: 4 if level == 1 else 2]]
        return [(side, side), (math.sqrt(side * steps[level + 1]),) * 2, *((side * r, side / r) for r in ratios)]

    return anchored(sizes_of, 0.5, classes, (0.1, 0.1, 0.2, 0.2), True, **more)


def retinanet(classes=3, scales_first=False, rounded=False, **more):
    """By default with the anchors of MMDetection; `rounded` as torchvision's; `scales_first` as EfficientDet's."""

    def sizes_of(_, stride):
        sides, ratios = [4 * stride * 2 ** (at / 3) for at in range(3)], [math.sqrt(r) for r in (0.5, 1, 2)]
        pairs = itertools.product(sides, ratios) if scales_first else ((s, r) for r in ratios for s in sides)
        sizes = [(side / ratio, side * ratio) for side, ratio in pairs]
        return [(2 * round(w / 2), 2 * round(h / 2)) for w, h in sizes] if rounded else sizes

    return anchored(sizes_of, 0.5 * scales_first, classes, (1, 1, 1, 1), False, levels=2, **more)


def suppressed(drop=None, best=None):
    """An ending that clips the boxes and runs NonMaxSuppression, without the class `drop`, on the `best` so many."""

    def ending(net, boxes, scores):
        boxes = net("Clip", boxes, 0.0, float(WIDTH))
        if drop is not None:
            scores = part(net, scores, *((1, 99) if drop == 0 else (0, -1)))
        if best:
            _, rows = net("TopK", net("ReduceMax", scores, axes=[0, 2], keepdims=0), [best], outputs=2)
            boxes, scores = net("Gather", boxes, rows, axis=1), net("Gather", scores, rows, axis=1)
        kept = net("NonMaxSuppression", boxes, net("Transpose", scores, perm=[0, 2, 1]), [50], [0.6], [0.05])
        return net("Gather", boxes, net("Gather", kept, 2, axis=1), axis=1), net("Gather", kept, 1, axis=1)

    return ending
