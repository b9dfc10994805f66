"""The verdicts on three Keras classifiers as TFLite files and frozen graphs, before and after `fix`.

    python benchmarks/keras_models.py FOLDER

It needs the extras `tensorflow` and `litert`. The weights are random, and the files stay in FOLDER for the next run.
"""

import argparse
from pathlib import Path

import tidlcheck

MODELS = ("MobileNetV2", "MobileNetV3Small", "EfficientNetB0")
FLOWS = {".tflite": ("osrt", "standalone"), ".pb": ("standalone",)}
IMAGE = (224, 224, 3)


def export(name: str, folder: Path) -> None:
    import keras
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=IMAGE)
    # With Keras' initial statistics the signal dies out, and a comparison would show nothing. So measure them once.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(tf.random.uniform((2, *IMAGE), 0, 255), training=True)
    function = tf.function(lambda image: model(image, training=False))
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec((1, *IMAGE))))
    (folder / f"{name}.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    (folder / f"{name}.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in MODELS:
        if not (folder / f"{name}.tflite").exists():
            export(name, folder)
        for suffix, flows in FLOWS.items():
            for flow in flows:
                path = folder / f"{name}{suffix}"
                before = tidlcheck.lint(path, flow=flow, config=False)
                fixed = tidlcheck.fix(path, flow=flow, config=False)
                proof = "verified" if fixed.verified else f"unverified: {fixed.verification.reason}"
                errors = sum(finding.severity == "error" for finding in fixed.report.findings)
                after = f"{fixed.report.verdict} with {errors} errors"
                print(f"{path.name}, {flow}: {before.verdict}; after fix {after} ({proof})", flush=True)


if __name__ == "__main__":
    main()
