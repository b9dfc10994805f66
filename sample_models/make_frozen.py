"""Write converted_from_onnx.pb: `python sample_models/make_frozen.py`, with TensorFlow installed.

A small segmenter with PRelu, as a converter from ONNX spells it: each convolution between two Transposes, and the
batch norms and PRelus as arithmetic on NCHW. TIDL bypasses its Sub, ExpandDims and Transpose nodes, among others.
"""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

rng = np.random.default_rng(0)


def stored(values):
    return tf.constant(values.astype(np.float32))


def per_channel(values):
    return tf.expand_dims(tf.expand_dims(tf.expand_dims(stored(values), 0), 2), 3)


def conv(x, filters, kernel, stride=1):
    weights = tf.transpose(stored(rng.normal(0, 0.3, (filters, x.shape[1], kernel, kernel))), [2, 3, 1, 0])
    if side := kernel // 2:
        x = tf.pad(x, [[0, 0], [0, 0], [side, side], [side, side]])
    x = tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), weights, [1, stride, stride, 1], "VALID")
    return tf.transpose(x + stored(rng.normal(0, 0.1, filters)), [0, 3, 1, 2])


def batch_norm(x):
    mean, offset = (per_channel(rng.normal(0, 0.2, x.shape[1])) for _ in range(2))
    variance, scale = (per_channel(rng.uniform(0.5, 1.5, x.shape[1])) for _ in range(2))
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-3)


def prelu(x):
    return tf.nn.relu(x) + per_channel(rng.uniform(0.1, 0.4, x.shape[1])) * (x - tf.abs(x)) * 0.5


def main():
    with tf.Graph().as_default() as graph:
        x = tf.transpose(tf.placeholder(tf.float32, [1, 32, 32, 3], name="image"), [0, 3, 1, 2])
        x = prelu(batch_norm(conv(x, 8, 3, stride=2)))
        x = prelu(batch_norm(x + conv(x, 8, 3)))
        tf.transpose(conv(x, 4, 1), [0, 2, 3, 1], name="scores")
    Path(__file__).with_name("converted_from_onnx.pb").write_bytes(graph.as_graph_def().SerializeToString())


if __name__ == "__main__":
    main()
