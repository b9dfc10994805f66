"""What in a meta-architecture file an older release cannot read."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from tidlcheck.findings import Finding, finding
from tidlcheck.target import Profile
from tidlcheck.target.options import Introduction, arrival, presence
from tidlcheck.toolchain.facts import meta_arch_facts
from tidlcheck.toolchain.meta_arch.read import Block

_ADVICE = "Use a later release, or leave the post-processing to the CPU with 'tidlcheck fix --cut-postprocessing'."


def check_release(block: Block, profile: Profile) -> Iterator[Finding]:
    """TI's reader stops at a word that it does not know."""
    release = f"release {profile.target.release}"
    for feature, introduction in _dated_features(block).items():
        known = presence(introduction, profile.tools)
        if known == "absent":
            message = f"{release} cannot parse {feature}, {arrival(introduction)}"
            yield finding("meta-arch-syntax", "fails", None, message, "inferred", help=_ADVICE)
        elif known == "unknown":
            message = f"nothing says whether {release} takes {feature}, {arrival(introduction)}"
            yield finding("meta-arch-syntax", "unknown", None, message, "inferred", help=_ADVICE)


def _dated_features(block: Block) -> dict[str, Introduction]:
    facts = meta_arch_facts()
    features = {word: facts.releases[word] for word in (block.kind, *_words(block.fields)) if word in facts.releases}
    if len(getattr(block.fields, "output", ())) > 1:
        features["a second output field"] = facts.several_outputs
    if hasattr(block.fields, "detection_output_param") and block.coding in facts.measured_codings:
        features["this way of decoding boxes"] = facts.measured_codings[block.coding]
    return features


def _words(message: Any) -> Iterator[str]:
    """The names of the fields that are set, at any depth, and of their enum values."""
    for field, value in message.ListFields():
        yield field.name
        if field.enum_type is not None:
            yield field.enum_type.values_by_number[value].name
        elif isinstance(value, Message):
            yield from _words(value)
        elif field.message_type is not None:
            for entry in value:
                yield from _words(entry)
