"""Which release and device a compiled network is for, read from its first two words."""

import re
import struct
from collections.abc import Collection, Iterator
from pathlib import Path

from tidlcheck.findings import Effect
from tidlcheck.target import Profile
from tidlcheck.target.tags import Tag, dotted, full_tag
from tidlcheck.toolchain.facts import installation_facts
from tidlcheck.toolchain.installation import Result, fault, other_device

_HEADER = struct.Struct("<II")
_DATE = re.compile(r"20[1-9]\d[01]\d[0-3]\d")
"""A stamp's hexadecimal digits."""


def check_stamps(folder: Path, profile: Profile, given: Collection[str]) -> Iterator[Result]:
    """Hold the networks against the board. `given` has the settings that the user chose: a default only warns."""
    headers = {header for path in folder.glob("*net*.bin") if (header := _header(path))}
    stamps = sorted({stamp for stamp, _ in headers})
    if len(stamps) > 1:
        releases = " and ".join(map(_release_of, stamps))
        yield fault("release-mismatch", f"the folder mixes networks of {releases}", "Compile into an empty folder.")
    elif stamps:
        yield _check_release(stamps[0], profile, "release" in given)
    device = profile.target.device
    numbers = {number for stamp, number in headers if stamp >= installation_facts().device_stamp}
    for other in sorted({other for number in numbers if (other := other_device(number, device))}):
        message = f"the artefacts are for {other}, and the target is {device.upper()}"
        yield _mismatch(message, "device", "device" in given)


def _header(path: Path) -> tuple[int, int] | None:
    try:
        with path.open("rb") as file:
            stamp, device = _HEADER.unpack(file.read(_HEADER.size))
    except (OSError, struct.error):
        return None
    return (stamp, device) if _DATE.fullmatch(f"{stamp:x}") else None


def _check_release(stamp: int, profile: Profile, is_given: bool) -> Result:
    made_by = f"the artefacts are of {_release_of(stamp)} (stamp {stamp:#x})"
    first, last = _lines(stamp)
    line = profile.tools[:2]
    if (first and line < first) or (last and line > last):
        return _mismatch(f"{made_by}, and the target is release {profile.target.release}", "release", is_given)
    expected = [known for tag, known in installation_facts().stamps.items() if _is_up_to(full_tag(tag), profile.tools)]
    if stamp in expected[-1:]:
        return f"{made_by}, as the target is"
    message = f"{made_by}, and that is not known to be the stamp of the target's firmware"
    return fault("release-mismatch", message, "Give the tag of the board's tools as --release.", "warning")


def _is_up_to(tag: Tag, tools: Tag) -> bool:
    return tag[:2] == tools[:2] and tag <= tools


def _lines(stamp: int) -> tuple[Tag, Tag]:
    """The first and last release lines that can have written it; empty where there is no bound."""
    known = {known: full_tag(tag)[:2] for tag, known in installation_facts().stamps.items()}
    first = max((known[older] for older in known if older <= stamp), default=())
    last = min((known[newer] for newer in known if newer >= stamp), default=())
    return first, last


def _release_of(stamp: int) -> str:
    first, last = _lines(stamp)
    if first == last:
        return f"release {dotted(first)}"
    if first and last:
        return f"a release from {dotted(first)} to {dotted(last)}"
    return f"release {dotted(first)} or later" if first else f"release {dotted(last)} or earlier"


def _mismatch(message: str, setting: str, is_given: bool) -> Result:
    effect: Effect = "fails" if is_given else "warning"
    help = None if is_given else f"That target is only the default: give the board's with --{setting}."
    return fault("release-mismatch", message, help, effect)
