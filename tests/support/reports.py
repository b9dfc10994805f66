"""Models with faults and hostile names, and running the command line on them."""

from pathlib import Path

import onnx

from support.models import Net
from tidlcheck.cli import main

SAMPLES = Path(__file__).parents[2] / "sample_models"
CLEAN, SEGMENTER = str(SAMPLES / "clean.onnx"), str(SAMPLES / "segmenter.onnx")
HOSTILE = [
    "</script><img src=x onerror=alert(1)>",
    "=1+1",
    "<!--<script>",
    "a\n::error::b%0A\x1b[31m\x00\u202e",
    "`` [a](b) ![c](d) @e | {0} ]]> &amp; $x$ \\",
]


def pooled(*names, kernel=5, blocks=1):
    """Residual blocks of four nodes before each MaxPool. TIDL refuses one of 5x5."""
    net = Net()
    x = net.input(1, 4, 16, 16)
    for name in (*names, None):
        for _ in range(blocks):
            x = net("Add", x, net.conv(net("Tanh", net.conv(x, 4, 4, 1)), 4, 4, 1))
        if name is not None:
            x = net("MaxPool", x, name=name, kernel_shape=[kernel] * 2, pads=[kernel // 2] * 4)
    return net


def saved(net, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(net.model(), str(path))
    return str(path)


def run(capsys, *arguments):
    """The exit status, the standard output and the standard error."""
    status = main([*map(str, arguments), "--isolated"])
    return (status, *capsys.readouterr())
