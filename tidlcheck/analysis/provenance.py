"""Where in a PyTorch program an ONNX node comes from, as its exporter recorded it. All of it is untrusted text."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

from tidlcheck.findings import Source
from tidlcheck.formats.onnx.annotations import as_text, node_metadata
from tidlcheck.formats.onnx.nodes import schema_for
from tidlcheck.graph import Graph, Node

_SCOPES = "pkg.torch.onnx.name_scopes"
_STACK_TRACE = "pkg.torch.onnx.stack_trace"
_EXPORTERS_PREFIX = "node_"
_MOST_NEIGHBOURS = 8
_LONGEST_TEXT = 2**16
_LONGEST_MODULE = 200
_ANY_OPSET = 1000
# The patterns are compiled on first use, since most models record no source.
_QUOTED = r"""'([^']*)'"""
_FRAME = r'(?m)^ {0,8}File "([^"\n]{1,500})", line ([1-9][0-9]{0,6})\b'
_LEGACY_FRAME = r"(?m)^([^\n]{1,500})\(([1-9][0-9]{0,6})\): \S"
_LEGACY_TRACER = r"[\\/]torch[\\/]jit[\\/]_trace\.py"
_NOT_THE_USERS = (
    r"(^|[\\/])<"  # Generated code, such as <string>.
    r"|[\\/](site|dist)-packages[\\/]"
    r"|[\\/]lib[\\/]python3[.0-9]*[\\/]"
    r"|(^|[\\/])torch[\\/](_\w+|ao|autograd|export|functional|fx|jit|nn|onnx|overrides|utils)([\\/]|\.py$)"
)

_Frame = tuple[str, int]


def source_of(graph: Graph, node: Node) -> Source | None:
    """The node's module, and its innermost line outside installed packages. None where neither is known.

    The exporter's own optimiser records nothing for the nodes that it makes. Those get what their neighbours share.
    """
    if (recorded := _recorded_source(node)) is not None or not node.name.startswith(_EXPORTERS_PREFIX):
        return recorded
    if _SCOPES in node_metadata(node.native):
        return None
    producers = [graph.producers[name] for name in node.reads if name in graph.producers]
    consumers = [consumer for name in node.outputs for consumer in graph.readers(name)[:_MOST_NEIGHBOURS]]
    before, after = (list(filter(None, map(_recorded_source, side))) for side in (producers, consumers))
    return _shared_by([*before, *after]) if before and after else None


def _shared_by(sources: Sequence[Source]) -> Source | None:
    """The innermost module that holds them all, and their line if they have but one."""
    paths = [(source.module or "").split(".") for source in sources]
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    module = ".".join(names[0] for names in levels)
    lines = {(source.file, source.line) for source in sources}
    file, line = lines.pop() if len(lines) == 1 else (None, None)
    return Source(module or None, file, line) if module or file else None


def _recorded_source(node: Node) -> Source | None:
    metadata = node_metadata(node.native)
    module = _module_in_scopes(metadata) if _SCOPES in metadata else _module_in_name(node.name)
    if _STACK_TRACE in metadata:
        frames = _frames(metadata[_STACK_TRACE])
    else:
        frames = _legacy_frames(as_text(node.native.doc_string))
    file, line = _first_of_the_user(frames) or (None, None)
    if not module and file is None:
        return None
    return Source(module[:_LONGEST_MODULE] or None, file, line)


def _module_in_scopes(metadata: Mapping[str, str]) -> str:
    """The entry is a Python list: the modules' full names from the root down, and then the operation."""
    scopes = re.findall(_QUOTED, metadata[_SCOPES][:_LONGEST_TEXT])
    return str(scopes[-2]) if len(scopes) > 1 else ""


def _module_in_name(name: str) -> str:
    """The legacy exporter calls a node of blocks.0.pool '/blocks/blocks.0/pool/MaxPool'."""
    if not name.startswith("/"):
        return ""
    *scopes, _ = name[1:_LONGEST_TEXT].split("/")
    # `fix` names a new node by the one that it replaces, and adds its own operator.
    while scopes and _is_operator(scopes[-1]):
        scopes.pop()
    path: list[str] = []
    for scope in scopes:
        if path and scope.startswith(f"{path[-1]}."):
            path.pop()
        path.append(scope)
    return ".".join(path)


def _is_operator(word: str) -> bool:
    return schema_for(word.partition("_")[0], "", _ANY_OPSET) is not None


def _frames(trace: str) -> Iterator[_Frame]:
    """Innermost first."""
    for file, line in reversed(re.findall(_FRAME, trace[-_LONGEST_TEXT:])):
        yield file, int(line)


def _legacy_frames(doc_string: str) -> Iterator[_Frame]:
    """Innermost first, as the legacy exporter writes them with verbose=True. Behind its tracer is the export script."""
    for file, line in re.findall(_LEGACY_FRAME, doc_string[:_LONGEST_TEXT]):
        if re.search(_LEGACY_TRACER, file):
            return
        if file.endswith(".py"):
            yield file, int(line)


def _first_of_the_user(frames: Iterable[_Frame]) -> _Frame | None:
    return next((frame for frame in frames if not re.search(_NOT_THE_USERS, frame[0])), None)
