"""Whether this machine can compile. Files are read; none of TI's programs or libraries is run or loaded."""

import importlib.util
import mmap
import os
import platform
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import TypeAlias

from tidlcheck.findings import Effect, Finding, finding
from tidlcheck.target import Profile
from tidlcheck.target.tags import Tag, full_tag
from tidlcheck.toolchain.facts import installation_facts

Result: TypeAlias = Finding | str
"""A fault, or what was found in order."""
_X86_64 = b"\x3e\x00"
_DEVICE_BITS = 0xFF
"""Of a device's number. The others are flags."""
_TAG = re.compile(r"(?<!\d)\d\d[._]\d\d[._]\d\d[._]\d\d(?!\d)")
CPU_INFO = Path("/proc/cpuinfo")


def fault(name: str, message: str, help: str | None = None, effect: Effect = "fails") -> Finding:
    return finding(name, effect, None, message, installation_facts().evidence, help=help)


def check_processor() -> Iterator[Result]:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        help = "Compile on an x86-64 Linux PC, or in such a container. A board only runs the artefacts."
        yield fault("unfit-processor", f"this is {system} on {machine}, and TI's tools are for Linux on x86-64", help)
        return
    try:
        flags = set(CPU_INFO.read_text().split())
    except OSError:
        yield fault("unfit-processor", "the processor's flags cannot be read", effect="unknown")
        return
    missing = [flag.upper() for flag in installation_facts().processor_flags if flag not in flags]
    if missing and os.environ.get("TIDL_RT_AVX_REF") != "0":
        yield fault("unfit-processor", f"the processor lacks {', '.join(missing)}, so calibration will crash")
    else:
        yield "the processor is x86-64, " + ("and the plain kernels are selected" if missing else "with AVX2 and FMA")


def check_tools(folder: Path | None, use: str, profile: Profile) -> Iterator[Result]:
    """`use` is "standalone", or the format whose osrt flow is wanted."""
    if folder is None or not os.path.isdir(folder):
        message = f"the tools folder '{folder}' does not exist" if folder else "no tools folder is given"
        yield fault("tools-folder", message, "Give TI's tidl_tools folder with --tools, or in TIDL_TOOLS_PATH.")
        return
    needed = {name: file.role for name, file in installation_facts().files.items() if use in file.needed_by}
    if not any(os.path.lexists(folder / name) for name in needed):
        inner = next((path.parent for at in ("*/", "*/*/") for path in folder.glob(f"{at}device_config.cfg")), None)
        yield fault("tools-folder", f"'{folder}' holds none of TI's tools", f"Give '{inner}'." if inner else None)
        return
    faults = [(name, role, what) for name, role in needed.items() if (what := file_fault(folder / name))]
    for name, role, what in faults:
        help = "Run chmod +x on it." if what == "is not executable" else None
        yield fault("tools-folder", f"{name}, {role}, {what}", help)
    if not faults:
        yield f"the tools folder '{folder}' has the {len(needed)} files that this flow needs"
    yield from _check_device(folder / "device_config.cfg", profile)
    yield from _check_paths(folder, use)


def file_fault(path: Path) -> str | None:
    if not os.path.isfile(path):
        return f"is a link to '{os.readlink(path)}', which is not there" if os.path.islink(path) else "is missing"
    try:
        with path.open("rb") as file:
            head = file.read(20)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if not head:
        return "is empty"
    if path.suffix not in (".out", ".so"):
        return None
    if not head.startswith((b"\x7fELF", b"#!")):
        return "is no program: a broken download, or a link that was unpacked as text"
    if head.startswith(b"\x7fELF") and head[18:] != _X86_64:
        return "is built for another processor than x86-64, perhaps for the board"
    return "is not executable" if path.suffix == ".out" and not os.access(path, os.X_OK) else None


def _check_device(path: Path, profile: Profile) -> Iterator[Result]:
    device = profile.target.device
    text = "" if file_fault(path) else path.read_text(errors="replace")
    given = re.search(r"^\s*DEVICE_NAME\s+=\s+(\d{1,9})", text, re.MULTILINE)
    if given and (other := other_device(int(given[1]), device)):
        message = f"the tools are for {other}, not {device.upper()}"
        yield fault("tools-folder", message, "Each device has tools of its own. Set SOC and run TI's setup again.")


def other_device(number: int, device: str) -> str | None:
    """The device that TIDL means by this number, if that cannot be `device`."""
    numbers = installation_facts().device_numbers
    owners = [name for name in numbers if numbers[name] == number & _DEVICE_BITS]
    if device in owners or (not owners and device not in numbers):
        return None
    return " or ".join(map(str.upper, owners)) or "another device"


def tools_tag(folder: Path) -> Tag | None:
    """The tools' own version. A file may list firmware and runtimes too, so a line on the tools comes first."""
    for name in installation_facts().version_files:
        lines = [] if file_fault(folder / name) else (folder / name).read_text(errors="replace").splitlines()
        on_the_tools = [line for line in lines if re.search("tools|release_id", line, re.IGNORECASE)]
        for candidates in (on_the_tools, lines):
            tags = {full_tag(tag) for line in candidates for tag in _TAG.findall(line)}
            if len(tags) == 1:
                return tags.pop()
    return None


def check_tools_tag(tag: Tag, profile: Profile, is_release_given: bool) -> Iterator[Result]:
    version, target = f"the tools are {spelt(tag)}", spelt(profile.tools)
    if tag[:3] == profile.tools[:3] or (is_release_given and tag[:2] == profile.tools[:2]):
        yield version
    elif not is_release_given:
        help = f'Set release = "{spelt(tag)}" in tidlcheck.toml, or give --release.'
        yield fault("release-mismatch", f"{version}, and tidlcheck assumes {target}", help, "warning")
    else:
        help = "Install the tools of the board's release. If these are back-ported to it, give their tag as --release."
        yield fault("release-mismatch", f"{version}, and the target is release {profile.target.release}", help)


def spelt(tag: Tag) -> str:
    """As TI writes it: 11_02_04_00."""
    return "_".join(f"{part:02}" for part in tag)


def _check_paths(folder: Path, use: str) -> Iterator[Result]:
    real = os.path.realpath(folder)
    if use != "standalone":
        searched = [os.path.realpath(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":") if entry]
        first = next((entry for entry in searched if entry == real or _has_runtime_library(entry)), None)
        if first == real:
            yield "LD_LIBRARY_PATH holds the tools folder"
        else:
            message = f"finds other tools first, in '{first}'" if first else "does not hold the tools folder"
            yield fault("tools-folder", f"LD_LIBRARY_PATH {message}", f"Put '{real}' at its front.")
    if (named := os.environ.get("TIDL_TOOLS_PATH")) and os.path.realpath(named) != real:
        yield fault("tools-folder", f"TIDL_TOOLS_PATH is another folder, '{named}'", "Set it to this one.", "warning")
    if re.search(r"[\s'\"$&;()]", real):
        yield fault("unsafe-path", f"the path '{real}' does not survive the importer's shell commands")


def _has_runtime_library(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "libvx_tidl_rt.so"))


def check_runtime(tools: Tag, is_sure: bool) -> Iterator[Result]:
    """Whether TI's ONNX Runtime is installed, and goes with the tools. Unless `is_sure`, their tag is only assumed.

    Whose files own the module is read from its library, as two packages can both claim it.
    """
    spec, facts = importlib.util.find_spec("onnxruntime"), installation_facts()
    if spec is None or spec.origin is None:
        yield fault("wrong-runtime", "no ONNX Runtime is installed", "Install TI's, with edgeai-tidl-tools' setup.")
        return
    package = Path(spec.origin).parent
    installed = metadata.distributions(path=[str(package.parent)])
    versions = {
        d.name.lower().replace("_", "-"): d.version
        for d in installed
        if d.name and d.name.lower().startswith("onnxruntime")
    }
    ours = next((version for name, version in versions.items() if "tidl" in name), None)
    if not any(_holds(library, facts.provider.encode()) for library in package.glob("capi/*.so*")):
        what = "has overwritten TI's" if ours else "is installed, not TI's"
        yield fault("wrong-runtime", f"stock ONNX Runtime {versions.get('onnxruntime', '')} {what}".replace("  ", " "))
        return
    version = ours or next(iter(versions.values()), "")
    span = facts.runtimes.get(version) or facts.runtimes.get(version.partition("+")[0])
    if span is None:
        yield fault("wrong-runtime", f"which tools go with TI's ONNX Runtime {version} is not known", effect="warning")
        return
    first, last = span
    if first <= spelt(tools) <= last:
        yield f"ONNX Runtime is TI's {version}, which goes with tools {first} to {last}"
    elif is_sure:
        message = f"TI's ONNX Runtime {version} goes with tools {first} to {last}, not with {spelt(tools)}"
        yield fault("wrong-runtime", message, "Install the wheel of these tools, with edgeai-tidl-tools' setup.")
    else:
        message = f"TI's ONNX Runtime {version} goes with tools {first} to {last}, and tidlcheck assumes {spelt(tools)}"
        yield fault("wrong-runtime", message, "Give your tools' tag with --release.", "warning")


def _holds(path: Path, text: bytes) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(text) >= 0
    except (OSError, ValueError):
        return False


def check_tflite_runtime() -> Iterator[Result]:
    if importlib.util.find_spec("tflite_runtime") is None:
        yield fault("wrong-runtime", "tflite_runtime is not installed", "Install TI's, with edgeai-tidl-tools' setup.")
    else:
        yield "tflite_runtime is installed"
