"""Every rewrite and tidying step, of every format, has a model here on which `fix` must apply it.

The tests of each family go over shapes and attributes. This table is what makes sure that none is left out.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest

import tidlcheck
from support import corpus, forms, graphdefs, models, tflite_models
from support.extremes import assert_exact, unbounded
from support.fixing import float_target
from support.hazards import HAZARDS
from support.models import Net
from tidlcheck.fixes.backend import backend_for
from tidlcheck.fixes.onnx.tidy.steps import ALWAYS
from tidlcheck.formats import read_model

IMAGE = (1, 4, 6, 6)
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
SCALE, ZERO = np.float32(0.05), np.uint8(128)


@dataclass
class Case:
    """`build(folder)` gives a model or its path, and `settings` go to `fix`."""

    build: Any
    settings: dict = field(default_factory=dict)
    is_for_fixed_point: bool = False
    """The others are judged in float. benchmarks/rewrite_accuracy.py runs all through the simulator."""

    def target(self):
        return nullcontext() if self.is_for_fixed_point else float_target()


def recorded(name, flow="standalone", **settings):
    archive, stem = name.split("/")
    return Case(lambda _: corpus.models(archive)[stem], {"flow": flow, **settings})


def whole(body, opset=17, ir_version=8, edit=None, **settings):
    """`body(net)` adds all nodes and gives the outputs. `edit(model)` may then change the file."""

    def build(_):
        net = Net(opset, ir_version)
        outputs = body(net)
        model = net.model(*outputs) if isinstance(outputs, list) else net.model(outputs)
        if edit:
            edit(model)
        return model

    return Case(build, settings)


def inner(net, shape=IMAGE):
    """Behind a trained layer, so that its values count as finite, and one that merges with nothing."""
    return net("LeakyRelu", net.conv(net.input(*shape), shape[1], shape[1], 1), alpha=0.5)


def behind(body, shape=IMAGE, **options):
    """`body(net, x)` works on an inner tensor."""
    return whole(lambda net: body(net, inner(net, shape)), **options)


def older(release, body):
    """Behind a plain Conv, which every release takes."""
    return whole(lambda net: body(net, net.conv(net.input(*IMAGE), 4, 4, 1)), release=release, flow="standalone")


def requantized(net, x):
    return net("DequantizeLinear", net("QuantizeLinear", x, SCALE, ZERO), SCALE, ZERO)


def three_readers(net):
    x = requantized(net, net.input(*IMAGE))
    return [requantized(net, net.conv(x, 4, 4)) for _ in range(3)]


def two_quantizers(net):
    x = net.input(*IMAGE)
    return [requantized(net, net.conv(requantized(net, x), 4, 4)) for _ in range(2)]


def half_unread(net):
    first, second = net("Split", inner(net), outputs=2, axis=1)
    return [second, *(net(op, first) for op in ("Tanh", "Sigmoid", "Abs"))]


def clipped_codes(net):
    quantized = net("QuantizeLinear", net.input(*IMAGE), SCALE, ZERO)
    return net("DequantizeLinear", net("Clip", quantized, np.uint8(0), np.uint8(200)), SCALE, ZERO)


def summed_stack(net):
    stack = net("Concat", *(net("Unsqueeze", net.input(*IMAGE), [0]) for _ in range(3)), axis=0)
    return net("ReduceSum", stack, [0], keepdims=0)


def shared_batch(net):
    x = net.input(2, 3, 4, 4)
    return [net.conv(x, 3, 3), net("Atan", net("Transpose", x, perm=[1, 0, 2, 3]))]


def guarded_division(net, x):
    x = net("Floor", x)
    level = net("Log", net("Add", net("Mul", x, x), 1e-3))
    return net("Where", net("Equal", x, 0.0), 0.0, net("Div", level, x))


def sliced_channels_last(net):
    x = net("Transpose", net.input(*IMAGE), perm=TO_NHWC)
    x = net("Transpose", net("Slice", x, [0], [2], [3]), perm=TO_NCHW)
    return net("Concat", x, x, axis=1)


def expansion_of_rank_7(net):
    x = net("Reshape", net("Sin", net.input(2, 3, 4)), [1, 2, 1, 3, 1, 4, 1])
    return net("Atan", net("Reshape", net("Expand", x, [1, 2, 2, 3, 2, 4, 2]), [4, 6, 8]))


def deconvolution(net, x):
    return net("ConvTranspose", x, net.random(4, 3, 2, 2), net.random(3), pads=[0] * 4, **HALVING)


def add_empty_axes(model):
    model.graph.node[-2].attribute.add(name="axes", type=onnx.AttributeProto.INTS)


def add_unused_domain(model):
    model.opset_import.add(domain="unused", version=1)


def reverse_nodes(model):
    nodes = list(model.graph.node)
    del model.graph.node[:]
    model.graph.node.extend(reversed(nodes))


def with_external_data(folder):
    net = Net()
    inner(net)
    onnx.save(net.model(), str(folder / "model.onnx"), save_as_external_data=True, size_threshold=0)
    return folder / "model.onnx"


def with_too_new_operator(_):
    if onnx.defs.onnx_opset_version() < 23:
        pytest.skip("this onnx does not define Attention")
    net = Net(23, 11)
    net("Attention", *(inner(net) for _ in range(3)))
    return net.model()


WITH_INDICES_ON_THE_CPU = ("canvas-with-scale", "cpu-inputs-first", "index-as-product")


def with_affine_grid(_):
    if onnx.defs.onnx_opset_version() < 20:
        pytest.skip("this onnx does not define AffineGrid")
    net = Net(20, 9)
    return net.model(forms.affine_grid(net))


def hazard(name, **settings):
    build, usual = HAZARDS[name]
    return Case(lambda _: build(True), {**usual, **settings}, is_for_fixed_point=True)


ONNX = {
    "bias-as-tensor": hazard("cut-bias"),
    "saturated-channels": hazard("outsized-bias"),
    "uint8-quantizer": hazard("dropped-sign"),
    "canvas-with-scale": replace(whole(forms.pillars), is_for_fixed_point=True),
    "cpu-inputs-first": whole(forms.pillars),
    "index-as-product": whole(forms.pillars),
    "drop-idle-guard": Case(lambda _: forms.guarded_attention()),
    "expand-affine-grid": Case(with_affine_grid),
    "narrow-float64": whole(lambda n: forms.in_float64(n, ("Sub", 0.485), ("Div", 0.229))),
    "own-layer-for-top-k": hazard("top-k-range"),
    "select-from-table": whole(forms.selected_anchors),
    "select-rows": whole(forms.selected_rows),
    "carry-options": hazard("clipped-weights"),
    "clip-from-zero": hazard("unapplied-clip"),
    "drop-wide-bound": hazard("wide-clip"),
    "larger-guard": hazard("tiny-constant", unsafe=True),
    "multiply-by-inverse": hazard("coarse-reciprocal"),
    "pool-in-steps": hazard("pool-gain"),
    "signed-norm-input": hazard("unsigned-norm"),
    "small-mask": hazard("large-constant", unsafe=True),
    "arg-on-channels": recorded("probes/op-ArgMax-arg_extreme-p001"),
    "average-from-supported": recorded("probes/op-AveragePool-pool2d-r008"),
    "barrier": recorded("probes/pattern-pad_then-p020"),
    "clamp-grid": recorded("probes/op-GridSample-grid_sample-k004", unsafe=True),
    "clear-batch-slot": recorded("probes/op-Reshape-reshape-k004"),
    "clip-as-max-min": recorded("pairs/S3-cure-no-relu", flow="osrt"),
    "constant-gather": recorded("probes/op-GatherElements-typical_use-r000"),
    "constant-mask": recorded("probes/op-Trilu-one_input-r000"),
    "constant-scatter": recorded("probes/op-ScatterND-scatter_nd-k007"),
    "conv-from-supported": recorded("probes/op-Conv-conv2d-k009"),
    "copy-as-layer": recorded("probes/op-Dropout-pass_through-p000"),
    "cumsum-as-matmul": recorded("probes/op-CumSum-typical_use-r000"),
    "deconv-and-slice": recorded("probes/op-ConvTranspose-deconv2d-k004"),
    "deconv-as-conv": recorded("probes/op-ConvTranspose-other_ranks-p000"),
    "deconv-attributes": recorded("probes/op-ConvTranspose-other_ranks-p005"),
    "einsum-as-matmul": recorded("probes/op-Einsum-typical_use-r000"),
    "expand-activation": recorded("probes/op-Celu-one_input-r000"),
    "expand-batch-norm": recorded("probes/constants-routed-p066"),
    "expand-log-softmax": recorded("probes/op-LogSoftmax-one_input-r000"),
    "expand-lp-norm": recorded("probes/op-LpNormalization-one_input-r000"),
    "expand-mean-variance-norm": recorded("probes/op-MeanVarianceNormalization-one_input-r000"),
    "expand-one-hot": recorded("probes/op-OneHot-typical_use-r000"),
    "expand-prelu": recorded("probes/op-PRelu-prelu-k010"),
    "fold-branches": recorded("probes/graph-control_flow-p000"),
    "fold-constants": recorded("probes/constants-routed-r006"),
    "fold-pad": recorded("probes/pattern-pad_then-r001"),
    "fuse-layer-norm": recorded("probes/pattern-layer_norm-r000"),
    "global-pool-as-reduction": recorded("probes/op-GlobalMaxPool-one_input-r000"),
    "inline-functions": recorded("probes/graph-local_function-p002"),
    "layer-norm-on-rows": recorded("probes/op-LayerNormalization-layer_norm-k010"),
    "lookup-as-matmul": recorded("probes/op-Gather-gather-p025"),
    "lower-opset": recorded("probes/op-Mul-binary-p040"),
    "lower-rank": recorded("probes/op-Log-unary-k000"),
    "lp-pool-as-average": recorded("probes/op-LpPool-one_input-r000"),
    "lrn-as-conv": recorded("probes/op-LRN-one_input-r000"),
    "max-pool-chain": recorded("probes/op-MaxPool-other_ranks-p000"),
    "mend-names": recorded("probes/graph-names-p008"),
    "one-reshape": recorded("probes/op-Squeeze-unit_axes-p000"),
    "pad-from-supported": recorded("pairs/R6-miss-second-consumer", flow="osrt"),
    "pin-shapes": recorded("probes/graph-dynamic_dims-p009"),
    "plain-concats": recorded("probes/op-Concat-concat-r002"),
    "plain-gather": recorded("probes/op-Gather-gather-p021"),
    "plain-gemm": recorded("probes/op-Gemm-gemm-p020"),
    "plain-matmul": recorded("probes/op-MatMul-matmul-p043"),
    "plain-slices": recorded("probes/op-Slice-slice-p015"),
    "plain-splits": recorded("probes/op-Split-split-k001"),
    "plain-transposes": recorded("probes/op-Transpose-transpose-p045"),
    "prelu-on-channels": recorded("probes/op-PRelu-prelu-p000"),
    "reduce-from-supported": recorded("probes/op-ReduceMax-reduction-p006"),
    "remove-no-ops": recorded("probes/op-Max-variadic-p000"),
    "reshape-after-reduction": recorded("pairs/S28-trigger-channel-mean-mul", flow="osrt"),
    "resize-as-box-filter": recorded("probes/op-Resize-early_form-p002"),
    "resize-by-axis": recorded("probes/op-Resize-early_form-p003"),
    "resize-plainly": recorded("probes/op-Resize-resize-k002"),
    "scalar-operand": recorded("probes/op-Pow-power-k009"),
    "scatter-into-zeros": recorded("probes/op-ScatterND-scatter_nd-k006"),
    "scatter-on-last-axis": recorded("probes/pattern-pillar_scatter-k000"),
    "slice-assignment": recorded("probes/op-ScatterElements-scatter_elements-k009"),
    "softmax-on-inner-axis": recorded("probes/op-Softmax-softmax-p012"),
    "space-to-depth": recorded("probes/pattern-focus-r000"),
    "standardize-then-scale": recorded("probes/op-InstanceNormalization-instance_norm-k002"),
    "store-constants": recorded("probes/constants-routed-p088"),
    "tile-as-concat": recorded("probes/op-Tile-typical_use-r000"),
    "topk-on-last-axis": recorded("probes/op-TopK-top_k-p003"),
    "truncate-with-floor": recorded("probes/partition-random_dag-r177"),
    "two-at-a-time": recorded("probes/op-Sum-variadic-p005"),
    "unroll-recurrence": recorded("probes/op-LSTM-typical_use-r000"),
    "unsqueeze-to-rank": recorded("probes/op-Reshape-reshape-k008"),
    "variable-first": recorded("probes/op-Pow-power-k008"),
    "write-defaults": recorded("probes/op-ReduceMax-reduction-k000"),
    "write-shapes": recorded("probes/graph-partly_dynamic-p001"),
    "zero-bias": recorded("probes/op-LayerNormalization-layer_norm-k006"),
    # Steps
    "apply-optimizer": behind(lambda n, x: n("Relu", n("Mul", n.conv(x, 4, 4), n.random(4, 1, 1)))),
    "block-optimizer": whole(sliced_channels_last),
    "cancel-transposes": behind(lambda n, x: n("Transpose", n("Relu", n("Transpose", x, perm=TO_NHWC)), perm=TO_NCHW)),
    "expand-new-operators": Case(with_too_new_operator),
    "float32": whole(lambda n: n("Tanh", n.input(*IMAGE, dtype="float64")), unsafe=True),
    "fold-batch-norm": behind(lambda n, x: n.batch_norm(n.conv(x, 4, 4), 4)),
    "inline-data": Case(with_external_data),
    "lower-ir-version": behind(lambda n, x: x, ir_version=8, release="9.0"),
    "prelu-to-relu": behind(lambda n, x: n("PRelu", x, n.random(4, 1, 1)), prelu_to_relu=True),
    "raise-opset": whole(
        lambda n: n("Upsample", n.input(*IMAGE), scales=[1.0, 1.0, 2.0, 2.0]), opset=7, ir_version=3, release="8.6"
    ),
    "remove-dead-nodes": behind(lambda n, x: [n("Exp", x), n("Neg", x)][0]),
    "sort-domains": behind(lambda n, x: x, edit=add_unused_domain),
    "sort-nodes": behind(lambda n, x: x, edit=reverse_nodes),
    # Rewrites
    "barrier-after-input": whole(shared_batch),
    "batch-as-channels": whole(lambda n: n("Atan", n("MaxPool", n("Sin", n.input(128, 2, 4, 4)), **HALVING))),
    "batch-in-parts": whole(lambda n: n("Atan", n.conv(n("Sin", n.input(128, 2, 4, 4)), 2, 3))),
    "blocks-as-transpose": behind(lambda n, x: n("DepthToSpace", x, blocksize=2), (2, 4, 3, 3), flow="standalone"),
    "cast-at-input": whole(
        lambda n: n("Atan", n("Cast", n("Transpose", n.input(1, 4, 4, 3, dtype="uint8"), perm=TO_NCHW), to=1))
    ),
    "batch-ahead-of-channels": behind(lambda n, x: n("MatMul", x, n.random(4, 6, 1))),
    "patch-bias": behind(lambda n, x: n.conv(x, 4, 4, 6, bias=False, strides=[6, 6], pads=[0] * 4)),
    "cast-at-output": behind(lambda n, x: n("Squeeze", n("Cast", n("ArgMax", x, axis=1, keepdims=1), to=6), [1])),
    "clip-after-dequantizing": whole(clipped_codes),
    "comparison-as-step": behind(lambda n, x: n("Atan", n("Cast", n("Greater", x, 0.5), to=1)), unsafe=True),
    "drop-empty-attributes": behind(lambda n, x: n("Add", x, n("ReduceMax", x)), edit=add_empty_axes),
    "drop-empty-operands": behind(lambda n, x: n("Conv", x, n.random(4, 4, 1, 1), "", kernel_shape=[1, 1])),
    "drop-pool-indices": behind(lambda n, x: n("MaxPool", x, outputs=2, **HALVING)[0]),
    "expand-hardmax": behind(lambda n, x: n("Hardmax", x, axis=1), unsafe=True),
    "expand-variable": whole(lambda n: n("Add", n("Neg", n.input(1, 1, 6, 6)), n.random(1, 3, 1, 1))),
    "fold-as-transpose": whole(
        lambda n: n("Col2Im", n("Tanh", n.input(1, 8, 4)), [4, 4], [2, 2], strides=[2, 2]), opset=18
    ),
    "guarded-division": behind(guarded_division, unsafe=True),
    "lower-neighbour": behind(lambda n, x: n("Reshape", n("Abs", n("Reshape", x, [1, 2, 2, 2, 3, 2, 3])), IMAGE)),
    "masked-softmax": behind(lambda n, x: n("Softmax", n("Where", ~np.tri(6, dtype=bool), -np.inf, x), axis=-1)),
    "plain-expand": whole(expansion_of_rank_7, select=["plain-expand", "one-reshape"]),
    "pow-by-logarithm": recorded("probes/op-Pow-power-k007", unsafe=True),
    "pow-by-parts": behind(lambda n, x: n("Pow", x, [2.0, 3.0, 2.0, 1.0, 3.0, 2.0])),
    "resize-as-average": behind(lambda n, x: n("Resize", x, "", [1, 1, 0.5, 0.5], mode="linear")),
    "clamp-between-quantizers": whole(lambda n: requantized(n, n("Relu", requantized(n, n.input(*IMAGE))))),
    "copy-outputs": whole(half_unread),
    "share-quantizer": whole(two_quantizers, flow="standalone"),
    "sorted-topk": recorded("probes/op-TopK-top_k-k004", unsafe=True),
    "spread-dequantizer": whole(three_readers),
    "stack-as-pairs": whole(summed_stack),
    "where-as-extreme": behind(lambda n, x: n("Where", n("Greater", x, 0.25), x, 0.25), unsafe=True),
    # Rewrites for older releases
    "activation-from-older": older("1.0", lambda n, x: n("HardSwish", x)),
    "arg-min-as-arg-max": older("11.0", lambda n, x: n("ArgMin", x, axis=1)),
    "arithmetic-as-batch-norm": older("1.0", lambda n, x: n("Sub", 2.0, n("Relu", x))),
    "broadcast-by-resize": older("8.6", lambda n, x: n("Mul", x, n("Sigmoid", n("GlobalAveragePool", x)))),
    "by-the-inverse": older("11.0", lambda n, x: n("Sub", x, n("Relu", x))),
    "ceil-mode-as-pads": older("10.0", lambda n, x: n("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
    "clip-as-relus": older("1.0", lambda n, x: n("Clip", x, -1.5, 0.5)),
    "deconv-as-4x4": older("1.0", deconvolution),
    "depth-to-space-as-deconv": older("1.0", lambda n, x: n("DepthToSpace", x, blocksize=2)),
    "extreme-by-relu": older("11.0", lambda n, x: n("Min", 0.5, x)),
    "extreme-by-saturation": whole(clipped_codes, release="9.2"),
    "length-by-layer-norm": older("9.2", lambda n, x: n("ReduceL2", n.conv(x, 4, 4), axes=[3])),
    "pad-as-conv": older("1.0", lambda n, x: n("Relu", n("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1]))),
    "reshape-as-flatten": older("1.0", lambda n, x: n("Reshape", x, [1, 144])),
    "signed-operands": whole(lambda n: n("MatMul", n("Softmax", n.input(*IMAGE)), n.input(*IMAGE)), release="9.2"),
    "slice-as-conv": older("1.0", lambda n, x: n("Slice", x, [1], [3], [1])),
    "transposed-gemm": older("9.0", lambda n, x: n("Gemm", n("Flatten", x), n.random(144, 3))),
    "two-relus": older("1.0", lambda n, x: n("PRelu", x, n.random(4, 1, 1))),
    "write-out-norm": older("10.1", lambda n, x: n("InstanceNormalization", x, n.random(4), n.random(4))),
}


def flatbuffer(body):
    def build(folder):
        net = tflite_models.Net(1, 6, 6, 4)
        body(net, net.x)
        (folder / "model.tflite").write_bytes(net.file())
        return folder / "model.tflite"

    return Case(build, {"flow": "standalone"})


TFLITE = {
    "barrier": recorded("tflite/keras-upsampling-batch1", flow="osrt"),
    "chain-max-pools": recorded("tflite/max_pool-k3-s1-valid"),
    "expand-clip": recorded("tflite/activation-relu_n1_to_1", flow="osrt"),
    "expand-hard-swish": recorded("tflite/activation-hard_swish", flow="osrt"),
    "expand-prelu": recorded("tflite/keras-prelu-batch1", flow="osrt"),
    "fold-constants": recorded("tflite/keras-unet-dynamic"),
    "fuse-relu6": recorded("tflite/activation-relu6", flow="osrt"),
    "one-axis-slices": recorded("tflite/unknown-split_v", flow="osrt"),
    "positive-axis": recorded("tflite/concat-axism1-rank4"),
    "rebuild-average": recorded("tflite/average_pool-k1-s2"),
    "rebuild-conv": recorded("tflite/depthwise-k3x1-s1", flow="osrt"),
    "shrink-global-pool": recorded("tflite/global_pool-h25-w41", flow="osrt"),
    "split-groups": recorded("tflite/conv_grouped-groups2", flow="osrt"),
    "split-off-bias": recorded("tflite/deconv-k4-s2-same-bias"),
    "spread-scalar": recorded("tflite/with_constant-add-one"),
    "sub-to-add": recorded("tflite/two_variables-sub-same", flow="osrt"),
    "unfuse-activation": recorded("tflite/average_pool-k2-s2-valid-relu6", flow="osrt"),
    "zero-bias": recorded("tflite/dense-no_bias-none"),
    "div-to-mul": flatbuffer(lambda n, x: n.op("DIV", x, n.weights(4) + np.float32(2))),
    "shape-as-input": flatbuffer(lambda n, x: n.op("RESHAPE", x, new_shape=(1, 4, 9, 4))),
}


def frozen(body):
    def build(folder):
        net = graphdefs.Frozen()
        body(net, net("Tanh", net.conv(net.input(1, 8, 8, 3), 3, 3)))
        (folder / "model.pb").write_bytes(net.data())
        return folder / "model.pb"

    return Case(build)


TENSORFLOW = {
    "barrier": frozen(lambda n, x: n.conv(n.pad(x, 1, 1), 3, 4)),
    "cancel-transposes": frozen(lambda n, x: n("Transpose", n("Relu", n("Transpose", x, TO_NCHW)), TO_NHWC)),
    "constant-arithmetic": frozen(lambda n, x: n("Mul", x, n.weights(3))),
    "flat-reshape": frozen(lambda n, x: n("Reshape", x, n.const([1, -1], "int64"), Tshape="int64")),
    "fold-batch-norm": frozen(lambda n, x: n.batch_norm(n.conv(x, 3, 4), 4, "FusedBatchNormV3")),
    "fold-constants": frozen(lambda n, x: n("BiasAdd", x, n("Neg", n.weights(3)))),
    "fold-pad": frozen(lambda n, x: n.conv(n.pad(x, 1, 1), 3, 4, padding="VALID")),
    "half-pixel-nearest": frozen(lambda n, x: n("ResizeNearestNeighbor", x, [16, 16], half_pixel_centers=False)),
    "merge-reshapes": frozen(lambda n, x: n("Reshape", n("ExpandDims", n("Mean", x, [1, 2]), 2), [1, -1])),
    "older-name": frozen(lambda n, x: n("AddV2", x, n("Relu", x))),
    "pack-constants": frozen(lambda n, x: n("BiasAdd", n.conv(x, 3, 4), n.uniform(0.5, 4))),
    "pad-before-pool": frozen(lambda n, x: n.pool("MaxPool", n("Relu", x), 3, 2, "SAME")),
    "plain-graph": frozen(lambda n, x: n("Identity", n.conv(x, 3, 4), "^" + n("NoOp", f"^{x}", T=None))),
    "plain-matmul": frozen(lambda n, x: n("MatMul", n("Mean", x, [1, 2]), n.weights(5, 3), transpose_b=True)),
    "positive-axis": frozen(lambda n, x: n("ConcatV2", x, n("Relu", x), -1, N=2)),
    "remove-no-ops": frozen(lambda n, x: n("Relu", n("StopGradient", x))),
    "square-kernel": frozen(lambda n, x: n.conv(x, 3, 4, (1, 5), 2)),
    "sub-to-add": frozen(lambda n, x: n("Sub", x, n("Sigmoid", x))),
    "two-relus": frozen(lambda n, x: n("LeakyRelu", x, alpha=0.1)),
}

CASES = {"onnx": ONNX, "tflite": TFLITE, "tensorflow": TENSORFLOW}
# TI's ONNX Runtime cannot load the originals of these, so it cannot verify them.
BEYOND_RUNTIME_1_15 = {"fold-branches", "drop-empty-attributes"}


@pytest.mark.parametrize(("format", "name"), [(format, name) for format, cases in CASES.items() for name in cases])
def test_it_is_applied_and_the_model_then_passes(format, name, tmp_path):
    case = CASES[format][name]
    with case.target():
        result = tidlcheck.fix(case.build(tmp_path), config=False, **case.settings)
    assert name in [change.name for change in result.applied], result.skipped
    assert result.report.verdict == ("partial" if name in WITH_INDICES_ON_THE_CPU else "accelerated"), (
        result.report.findings
    )
    # The driver would hide a faulty rewrite by dropping it.
    assert not [skip for skip in result.skipped if skip.kind in ("mismatch", "error")]
    # The runtimes of the other formats are not in every environment.
    if format == "onnx" and name not in BEYOND_RUNTIME_1_15:
        assert result.verified, result.verification.reason


@pytest.mark.parametrize("format", CASES)
def test_every_rewrite_and_step_has_a_case(format):
    backend = backend_for(format)
    names = {entry.name for entry in (*backend.steps, *backend.rewrites())}
    if format == "onnx":
        names |= set(ALWAYS)
    assert set(CASES[format]) == names


EXACT = [
    (format, entry.name)
    for format in CASES
    for entry in (*backend_for(format).steps, *backend_for(format).rewrites())
    if entry.safety == "exact"
]
# Behind a Conv, a value may overflow, and these are not exact for infinities.
WITHOUT_A_LAYER = {
    "comparison-as-step": whole(lambda n: n("Cast", n("Greater", n("Neg", n.input(*IMAGE)), 0.5), to=1)),
    "guarded-division": whole(lambda n: guarded_division(n, n.input(*IMAGE))),
    "where-as-extreme": whole(lambda n: n("Where", n("Greater", (x := n("Neg", n.input(*IMAGE))), 0.25), x, 0.25)),
}
RUNTIME_IS_NO_GUIDE = {
    # ONNX Runtime gives 0, which no reflection can, for a coordinate that is too large for its integers.
    "clamp-grid": ["huge", "masked", "inf", "-inf", "nan"],
    # No integer stands for these.
    "truncate-with-floor": ["inf", "-inf", "nan"],
    # ONNX Runtime leaves out the 1e-9 of the operator's definition.
    "expand-mean-variance-norm": ["tiny"],
    # ONNX Runtime keeps a running sum, which one large square ruins.
    "lrn-as-conv": ["huge", "masked", "inf", "-inf", "nan"],
}


@pytest.mark.parametrize(("format", "name"), EXACT)
def test_an_exact_one_is_applied_and_keeps_the_results_at_extreme_values(format, name, tmp_path):
    if format == "onnx" and name in BEYOND_RUNTIME_1_15 and onnxruntime.__version__.startswith("1.15."):
        pytest.skip("this runtime cannot load the original")
    case = WITHOUT_A_LAYER.get(name, CASES[format][name])
    source = case.build(tmp_path)
    if format == "tflite":
        applied = assert_exact(source, tflite_models.run_on, original=source.read_bytes(), **case.settings)
    elif format == "tensorflow":
        outputs = list(read_model(source).outputs)

        def run(data, feeds):
            return list(graphdefs.run(data, feeds, outputs).values())

        applied = assert_exact(source, run, original=source.read_bytes(), **case.settings)
    else:
        model = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
        # What needs `unsafe` for a model's unbounded input is exact for the finite ones that are tried here.
        settings = {key: value for key, value in case.settings.items() if key != "unsafe"}
        without = RUNTIME_IS_NO_GUIDE.get(name, ())
        with case.target():
            applied = assert_exact(unbounded(model), models.run, without=without, integers=True, **settings)
    assert name in applied
