"""The commands that turn other files into models that TIDL reads."""

import shlex
from pathlib import Path

_FREEZE = "from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2 as freeze"
_WRITE = "tf.io.write_graph({}, '.', 'frozen.pb', as_text=False)"


def _python(code: str, *arguments: object) -> str:
    """Names go in as arguments, so that none can become code."""
    return " ".join([f'python -c "{code}"', *(shlex.quote(str(argument)) for argument in arguments)])


def freeze_saved_model(folder: Path, signature: str) -> str:
    load = "model = tf.saved_model.load(sys.argv[1])"
    write = _WRITE.format("freeze(model.signatures[sys.argv[2]]).graph")
    return _python(f"import sys, tensorflow as tf; {_FREEZE}; {load}; {write}", folder, signature)


def freeze_checkpoint(path: Path) -> str:
    """For TensorFlow 1, from any file of the checkpoint or the graph beside it."""
    prefix = path.with_suffix("") if path.suffix.startswith((".meta", ".index", ".data-")) else "CHECKPOINT"
    load = "tf.disable_eager_execution(); s = tf.Session(); "
    load += "tf.train.import_meta_graph(sys.argv[1] + '.meta').restore(s, sys.argv[1])"
    write = _WRITE.format("tf.graph_util.convert_variables_to_constants(s, s.graph_def, sys.argv[2:])")
    return _python(f"import sys, tensorflow.compat.v1 as tf; {load}; {write}", prefix, "OUTPUT_NODE")


def convert_keras(path: Path) -> str:
    convert = "tf.lite.TFLiteConverter.from_keras_model(tf.keras.models.load_model(sys.argv[1])).convert()"
    return _python(f"import sys, tensorflow as tf; open('model.tflite', 'wb').write({convert})", path)


def export_pytorch(path: Path, *, is_safetensors: bool = False) -> str:
    """Weights alone do not say what the network is, so its class and its input's shape are the user's to fill in."""
    modules, load = (
        ("torch, safetensors.torch", "safetensors.torch.load_file") if is_safetensors else ("torch", "torch.load")
    )
    build = f"from YOUR_MODULE import Net; net = Net(); net.load_state_dict({load}(sys.argv[1]))"
    export = "torch.onnx.export(net.eval(), torch.zeros(1, 3, 224, 224), 'model.onnx', opset_version=18)"
    return _python(f"import sys, {modules}; {build}; {export}", path)
