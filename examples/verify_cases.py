"""Write the files of the worked examples in verify-examples.md: `python examples/verify_cases.py FOLDER [--tvm]`.

Two small detectors with random weights, a picture, and the results of programs that each make one mistake.
With `--tvm`, Apache TVM runs the program of the last example; without, ONNX Runtime does.
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageDraw

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
SIDE, GRID, ANCHORS = 64, 8, 3


class Network:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def node(self, op: str, name: str, *inputs: object, **attributes: object) -> str:
        names = [given if isinstance(given, str) else f"{name}.{at}" for at, given in enumerate(inputs)]
        for stored, given in zip(names, inputs, strict=True):
            if not isinstance(given, str):
                values = np.asarray(given)
                self.weights.append(
                    numpy_helper.from_array(values.astype("f" if values.dtype.kind == "f" else "q"), stored)
                )
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def conv(self, name: str, x: str, channels: int, filters: int, stride: int = 1) -> str:
        weight = self.rng.normal(0, (2 / 9 / channels) ** 0.5, (filters, channels, 3, 3))
        bias = self.rng.normal(0, 0.1, filters)
        return self.node("Conv", name, x, weight, bias, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2)

    def backbone(self) -> str:
        x = "image"
        for stage, (channels, filters) in enumerate(((3, 8), (8, 16), (16, 16))):
            x = self.node("LeakyRelu", f"act{stage}", self.conv(f"conv{stage}", x, channels, filters, 2), alpha=0.1)
        return x

    def model(self, *outputs: str) -> onnx.ModelProto:
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, SIDE, SIDE))
        graph = helper.make_graph(self.nodes, "detector", [image], [], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        known = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
        model.graph.output.extend(known[name] for name in outputs)
        return model


def yolo(*, channels_last: bool) -> onnx.ModelProto:
    """The raw heads of two scales, as Keras gives them or as a converter to NCHW leaves them."""
    net = Network()
    fine = net.backbone()
    coarse = net.node("LeakyRelu", "act3", net.conv("conv3", fine, 16, 16, 2), alpha=0.1)
    for name, features in (("fine", fine), ("coarse", coarse)):
        head = net.conv(f"{name}_conv" if channels_last else name, features, 16, ANCHORS * 7)
        if channels_last:
            net.node("Transpose", name, head, perm=[0, 2, 3, 1])
    return net.model("fine", "coarse")


def decoding_yolo(order: tuple[int, ...] = (0, 1, 3, 4, 2)) -> onnx.ModelProto:
    net = Network()
    head = net.node(
        "Reshape", "by_anchor", net.conv("head", net.backbone(), 16, ANCHORS * 7), [1, ANCHORS, 7, GRID, GRID]
    )
    rows = net.node("Reshape", "rows", net.node("Transpose", "to_rows", head, perm=order), [1, -1, 7])
    return net.model(net.node("Sigmoid", "detections", rows))


def ssd(threshold: float = 0.1) -> onnx.ModelProto:
    """As GluonCV's, it fills the places of the boxes below the threshold with -1."""
    net = Network()
    features, heads = net.backbone(), {}
    for name, width in (("offsets", 4), ("logits", 1)):
        last = net.node("Transpose", f"{name}_nhwc", net.conv(f"{name}_conv", features, 16, width), perm=[0, 2, 3, 1])
        heads[name] = net.node("Reshape", name, last, [1, -1, width])
    centres = (np.indices((GRID, GRID)).reshape(2, -1).T + 0.5) * SIDE / GRID
    priors = np.concatenate([centres - 8, centres + 8], 1)
    corners = net.node("Add", "corners", net.node("Mul", "moves", heads["offsets"], 1.6), priors)
    confidence = net.node("Sigmoid", "confidence", heads["logits"])
    kept = net.node("Greater", "kept", confidence, threshold)
    return net.model(
        net.node("Where", "scores", kept, confidence, -1.0), net.node("Where", "boxes", kept, corners, -1.0)
    )


def picture() -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), (110, 160, 220))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 40, SIDE, SIDE), (70, 70, 75))
    draw.rectangle((10, 30, 38, 48), (200, 30, 40))
    draw.ellipse((44, 6, 58, 20), (250, 230, 90))
    return image


def run(model: onnx.ModelProto, image: np.ndarray, *, every_layer: bool = False) -> dict[str, np.ndarray]:
    import onnxruntime

    if every_layer:
        model.graph.output.extend(onnx.shape_inference.infer_shapes(model).graph.value_info)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    names = [output.name for output in model.graph.output]
    return dict(zip(names, session.run(names, {"image": image}), strict=True))


def run_in_tvm(model: onnx.ModelProto, image: np.ndarray) -> dict[str, np.ndarray]:
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    machine = tvm.relax.VirtualMachine(tvm.compile(from_onnx(model), target="llvm"), tvm.cpu())
    results = machine["main"](tvm.runtime.tensor(image))
    return {output.name: result.numpy() for output, result in zip(model.graph.output, results, strict=True)}


def dump(folder: Path, results: dict[str, np.ndarray]) -> None:
    """As a C++ program would: bare bytes."""
    folder.mkdir(exist_ok=True)
    for name, values in results.items():
        values.tofile(folder / f"{name}.bin")


def main(folder: Path, use_tvm: bool = False) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    picture().save(folder / "street.png")
    pixels = np.ascontiguousarray(np.asarray(picture(), np.float32).transpose(2, 0, 1)[None])
    models = {"keras_yolo": yolo(channels_last=True), "converted_yolo": yolo(channels_last=False)}
    for name, model in {**models, "yolo": decoding_yolo(), "ssd": ssd()}.items():
        onnx.save(model, folder / f"{name}.onnx")

    heads = run(models["converted_yolo"], pixels / 255)
    np.savez(folder / "relabelled.npz", **{name: v.reshape(1, *v.shape[2:], -1) for name, v in heads.items()})
    # A back end on which no score passes the threshold.
    np.savez(folder / "ssd_on_gpu.npz", **run(ssd(threshold=2.0), (pixels - 127.5) / 127.5))
    dump(folder / "from_cpp", run(decoding_yolo(), 0 * pixels))
    dump(folder / "cpp_layers", run(decoding_yolo((0, 1, 4, 3, 2)), pixels / 255, every_layer=True))
    np.savez(folder / "ssd_from_script.npz", **(run_in_tvm if use_tvm else run)(ssd(), pixels / 255))


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), "--tvm" in sys.argv)
