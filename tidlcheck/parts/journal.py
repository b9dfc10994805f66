"""What a bisection has learned so far. The search is deterministic, so its answers are all that resuming needs."""

import dataclasses
from pathlib import Path

import msgspec
import onnx

from tidlcheck.errors import SettingsError
from tidlcheck.formats.onnx.annotations import as_text
from tidlcheck.formats.output import write_bytes
from tidlcheck.graph import Graph
from tidlcheck.parts.command import Failure
from tidlcheck.parts.writing import as_it_was


class Journal(msgspec.Struct):
    job: str
    """A digest of the model, the command and all else on which the answers depend."""
    failure: Failure
    answers: dict[str, bool] = {}
    """By the digest of a part's fingerprint."""

    def save(self, path: Path) -> None:
        """The search has checked at its start that the path is free, or holds this journal."""
        write_bytes(path, msgspec.json.encode(self), force=True)


def journal_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.bisect.json")


def load_journal(path: Path, job: str) -> Journal:
    try:
        journal = msgspec.json.decode(path.read_bytes(), type=Journal)
    except OSError as error:
        raise SettingsError(f"cannot resume from {path}: {error.strerror or error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"cannot resume from {path}: it is damaged; delete it and start again") from error
    if journal.job != job:
        raise SettingsError(f"cannot resume from {path}: the model, the command or its options have changed")
    return journal


def fingerprint(part: Graph, data: bytes) -> bytes:
    """What a journal knows a part by: its file `data`, less ONNX's notes on inner tensors and its denotations.

    Stored journals depend on these very bytes.
    """
    if part.format != "onnx":
        return data
    source: onnx.ModelProto = part.native
    bare = onnx.ModelProto(metadata_props=source.metadata_props)
    for message, copy in ((source, bare), (source.graph, bare.graph)):
        for field, value in message.ListFields():
            if isinstance(value, str | bytes | int):
                setattr(copy, field.name, as_text(value))
    bare.graph.input.extend(source.graph.input)
    bare.graph.output.extend(source.graph.output)
    for value in (*bare.graph.input, *bare.graph.output):
        if value.type.HasField("tensor_type"):
            value.ClearField("type")  # The writer takes it from the graph.
    return as_it_was(dataclasses.replace(part, native=bare))
