"""Make the files that accuracy.py takes: `export_trained.py PICTURES FOLDER [NAME...]`.

Needs `pip install torch timm`, which downloads the weights from Hugging Face. PICTURES is a clone of
https://github.com/EliSchwartz/imagenet-sample-images, with one labelled ImageNet picture for each class.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

NETWORKS = [
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "regnety_002.pycls_in1k",
]
CLASSES, CALIBRATION_FRAMES, TEST_FRAMES = 1000, 50, 300
SHORTER_SIDE, CROP = 256, 224
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def frame_of(path: Path) -> np.ndarray:
    picture = Image.open(path).convert("RGB")
    factor = SHORTER_SIDE / min(picture.size)
    picture = picture.resize([round(side * factor) for side in picture.size], Image.Resampling.BICUBIC)
    left, top = (picture.width - CROP) // 2, (picture.height - CROP) // 2
    pixels = np.asarray(picture.crop((left, top, left + CROP, top + CROP)), np.float32) / 255
    return ((pixels - MEAN) / STD).transpose(2, 0, 1)[None]


def write_frames(pictures: Path, folder: Path) -> None:
    # A file's name starts with its WordNet id, so its place in this order is its label.
    files = sorted(pictures.glob("*.JPEG"))
    if len(files) != CLASSES:
        raise SystemExit(f"{pictures} has {len(files)} .JPEG files, and not one for each of the {CLASSES} classes")
    order = np.random.default_rng(0).permutation(CLASSES)
    calibration, test = order[:CALIBRATION_FRAMES], order[CALIBRATION_FRAMES:][:TEST_FRAMES]
    np.save(folder / "calibration.npy", np.stack([frame_of(files[label]) for label in calibration]))
    np.save(folder / "test.npy", np.stack([frame_of(files[label]) for label in test]))
    np.save(folder / "labels.npy", test)


def export(name: str, folder: Path) -> None:
    network = timm.create_model(name, pretrained=True).eval()
    torch.onnx.export(
        network,
        (torch.zeros(1, 3, CROP, CROP),),
        folder / f"{name.partition('.')[0]}.onnx",
        input_names=["image"],
        output_names=["logits"],
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NETWORKS, help="networks of timm")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    write_frames(arguments.pictures, arguments.folder)
    for name in arguments.names:
        export(name, arguments.folder)
