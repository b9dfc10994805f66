"""Export the folder of networks that the other benchmarks take: `export_networks.py FOLDER [NAME...]`.

Needs `pip install torch torchvision timm ultralytics onnxscript`. The weights are random and seeded, so nothing is
downloaded. The exporters and opsets vary, as they do among users. A network that is already there is left as it is.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# Ultralytics would otherwise send usage data, and install packages by itself.
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}

import timm
import torch
import torchvision
import ultralytics
from ultralytics.nn.modules import Detect

# Stands for the opset of a network that goes through PyTorch's default exporter, which chooses its own.
DYNAMO = None


@dataclass(frozen=True)
class Network:
    """How to build one network and export it."""

    build: Callable[[str], torch.nn.Module]
    name: str
    opset: int | None
    size: int = 224
    has_dynamic_batch: bool = False

    @property
    def file(self) -> str:
        return self.name + ("_dynamo" if self.opset is DYNAMO else "") + ".onnx"

    @property
    def shape(self) -> list[int]:
        return [1, 3, self.size, self.size]


def classifier(name: str) -> torch.nn.Module:
    if name == "googlenet":
        return torchvision.models.googlenet(aux_logits=False, init_weights=False, transform_input=True)
    return torchvision.models.get_model(name)


def segmenter(name: str) -> torch.nn.Module:
    return torchvision.models.get_model(name, weights_backbone=None)


def yolo(name: str) -> torch.nn.Module:
    """Set up as `yolo export` does it: the head then decodes its boxes, and gives only those."""
    network = ultralytics.YOLO(f"{name}.yaml").model
    for module in network.modules():
        if isinstance(module, Detect):
            module.export, module.format = True, "onnx"
    return network


NETWORKS = [
    Network(classifier, "densenet121", 11),
    Network(classifier, "efficientnet_b0", 13),
    Network(classifier, "googlenet", 9),
    Network(classifier, "mnasnet0_5", 13),
    Network(classifier, "mobilenet_v2", 11, has_dynamic_batch=True),
    Network(classifier, "mobilenet_v3_large", DYNAMO, has_dynamic_batch=True),
    Network(classifier, "mobilenet_v3_small", 17),
    Network(classifier, "regnet_y_400mf", 17, has_dynamic_batch=True),
    Network(classifier, "resnet18", 13),
    Network(classifier, "resnet18", DYNAMO),
    Network(classifier, "shufflenet_v2_x1_0", 11),
    Network(classifier, "squeezenet1_1", 11),
    Network(segmenter, "deeplabv3_mobilenet_v3_large", 13, size=256),
    Network(segmenter, "lraspp_mobilenet_v3_large", DYNAMO, size=256),
    Network(timm.create_model, "convnext_atto", 13),
    Network(timm.create_model, "deit_tiny_patch16_224", 17),
    Network(timm.create_model, "ghostnet_100", 11),
    Network(timm.create_model, "levit_128s", 13),
    Network(timm.create_model, "mobilevit_xxs", 17, size=256),
    Network(timm.create_model, "repvgg_a0", 13),
    Network(timm.create_model, "swin_tiny_patch4_window7_224", 17),
    Network(timm.create_model, "tf_efficientnet_lite0", 11),
    Network(timm.create_model, "vit_tiny_patch16_224", DYNAMO),
    Network(yolo, "yolo11n", 17, size=320),
    Network(yolo, "yolov5n", 11, size=320),
    Network(yolo, "yolov8n", 17, size=320),
    Network(yolo, "yolov8n-pose", DYNAMO, size=320),
    Network(yolo, "yolov8n-seg", 13, size=320),
]


@torch.no_grad()
def make_lifelike(module: torch.nn.Module, shape: list[int]) -> None:
    """Fresh networks have many equal parameters, which exporters merge, and activations that fade to nothing."""
    for parameter in module.parameters():
        if parameter.requires_grad and parameter.min() == parameter.max():
            parameter += 0.1 * torch.randn_like(parameter)
    module.eval()
    for layer in module.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1.0  # One batch then sets its statistics.
            layer.train()
    module(torch.randn(4, *shape[1:]))
    module.eval()


def export(network: Network, folder: Path) -> None:
    torch.manual_seed(0)
    module = network.build(network.name)
    make_lifelike(module, network.shape)
    options: dict[str, object] = {"dynamo": network.opset is DYNAMO, "opset_version": network.opset}
    example = torch.randn(network.shape)
    if network.has_dynamic_batch and network.opset is DYNAMO:
        options["dynamic_shapes"] = ({0: "batch"},)
        example = example.repeat(2, 1, 1, 1)  # That exporter takes a size of 1 for a constant.
    elif network.has_dynamic_batch:
        options["dynamic_axes"] = {"input": {0: "batch"}}
    # In a folder of its own, so that an interrupted run leaves no half of a file.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        torch.onnx.export(
            module, (example,), Path(scratch, network.file), input_names=["input"], verbose=False, **options
        )
        for file in sorted(Path(scratch).iterdir(), reverse=True):
            file.replace(folder / file.name)


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for network in NETWORKS:
        if (not names or network.name in names) and not (folder / network.file).exists():
            export(network, folder)
            print(network.file, flush=True)
    index = [{"file": network.file, "input_shapes": {"input": network.shape}} for network in NETWORKS]
    (folder / "verdicts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in index))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="export only these")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {network.name for network in NETWORKS}:
        parser.error(f"no such network: {', '.join(sorted(unknown))}")
    main(arguments.folder, arguments.names)
