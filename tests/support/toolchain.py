"""Stand-ins for TI's programs, and short ways to run the command line."""

import json
import sys

import onnx

from support.models import Net
from tidlcheck.cli import main

# It plays the steps in steps.json beside it, and notes how it was called.
_IMPORTER = """\
import json, os, re, signal, subprocess, sys, time
here = os.path.dirname(sys.argv[0])
config = dict(re.findall(r'^(\\w+) = "?(.*?)"?$', open(sys.argv[1]).read(), re.M))
seen = {"config": config, "libraries": os.environ["LD_LIBRARY_PATH"], "is_terminal": os.isatty(1)}
seen["found"] = [os.path.exists(config[key]) for key in ("inputNetFile", "inData", "perfSimConfig")]
json.dump(seen, open(os.path.join(here, "seen.json"), "w"))
for step, value in json.load(open(os.path.join(here, "steps.json"))):
    if step == "say":
        print(value)
    elif step == "write":
        for path in (config["outputNetFile"], config["outputParamsFile"] + "1.bin"):
            open(path, "w").write("binary")
    elif step == "hang":
        child = subprocess.Popen(["sleep", "60"])
        open(os.path.join(here, "child"), "w").write(str(child.pid))
        time.sleep(60)
    elif step == "signal":
        os.kill(os.getpid(), getattr(signal, value))
    elif step == "exit":
        sys.exit(value)
"""
SUCCESS = "\x1b[32;1m==== Subgraph Compiled Successfully ====\x1b[0m"


def tools_folder(folder, *steps):
    folder.mkdir(parents=True, exist_ok=True)
    programs = ("tidl_model_import.out", "PC_dsp_test_dl_algo.out", "ti_cnnperfsim.out")
    for name in (*programs, "tidl_model_import_onnx.so", "libtidl_onnxrt_EP.so", "libvx_tidl_rt.so"):
        (folder / name).write_text(f"#!{sys.executable} -S\n{_IMPORTER}")
        (folder / name).chmod(0o755)
    (folder / "device_config.cfg").write_text("DEVICE_NAME = 0\n")
    (folder / "steps.json").write_text(json.dumps(steps))
    return folder


def small(*shape, name="image"):
    """Conv, Relu and Conv: t0, t1 and t2."""
    net = Net()
    net.conv(net("Relu", net.conv(net.input(*(shape or (1, 3, 16, 24)), name=name), 3, 8)), 8, 4)
    return net


def saved(model, path):
    onnx.save(model.model() if isinstance(model, Net) else model, str(path))
    return path


def command(capsys, *arguments):
    """The exit status, standard output and standard error."""
    try:
        status = main([*map(str, arguments), "--isolated"])
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def own(report):
    """The names of the findings on TI's files that are more than warnings."""
    return {f.name for f in report.findings if f.code[0] in "CD" and f.effect not in ("warning", "note")}
