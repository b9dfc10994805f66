"""The deny and allow lists of osrt: which nodes they keep on the CPU, and which entries match nothing."""

from tidlcheck.findings import Finding, finding
from tidlcheck.graph import Node
from tidlcheck.importer.collector import FindingCollector
from tidlcheck.importer.context import ImportContext
from tidlcheck.target import Options


def type_names(node: Node) -> tuple[str, ...]:
    """What a deny list may call the node's operator. TI's list for TFLite takes the builtin's number."""
    if "builtin_code" in node.attrs:
        return node.op, str(node.attrs["builtin_code"])
    return (node.op,)


def is_listable(name: str) -> bool:
    """TIDL splits its lists at commas and spaces."""
    return "," not in name and " " not in name


def denial(options: Options, node: Node) -> Finding | None:
    """The finding on a node that the lists keep on the CPU."""
    if not (options.allow_nodes or options.deny_types or options.deny_nodes):
        return None
    listable = is_listable(node.label)
    if options.allow_nodes and not (listable and node.label in options.allow_nodes):
        return finding("denied-node", "partial", node, "it is not on the allow list", "source")
    by_type = any(name in options.deny_types for name in type_names(node))
    by_name = listable and node.label in options.deny_nodes
    if by_type or by_name:
        return finding("denied-node", "partial", node, "it is on a deny list", "source")
    return None


def check_lists(context: ImportContext, findings: FindingCollector) -> None:
    options = context.profile.options
    lists = {"deny_types": options.deny_types, "deny_nodes": options.deny_nodes, "allow_nodes": options.allow_nodes}
    for option, entries in lists.items():
        if not entries:
            continue
        if not context.profile.is_osrt:
            message = f"the stand-alone importer has no {option}; it is not applied"
            findings.report("unmatched-option", "note", None, message, "source")
            continue
        if option == "deny_types":
            present = {name for node in context.nodes for name in type_names(node)}
        else:
            present = {node.label for node in context.nodes}
        unmatched = [entry for entry in entries if entry not in present or not is_listable(entry)]
        if not unmatched:
            continue
        message = f"{option} matches nothing with {', '.join(map(repr, unmatched))}"
        if not all(map(is_listable, unmatched)):
            message += "; TIDL cannot list a name with a comma or space"
        findings.report("unmatched-option", "note", None, message, "source")
