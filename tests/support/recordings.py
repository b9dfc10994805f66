"""Whether a report agrees with what TI's importer was recorded to do."""

REJECTED = {"fails", "wrong", "unreadable"}


def right_verdicts(case, recorded):
    if case["family"] == "broken":
        return REJECTED
    if recorded.get("verdict", "undefined") == "undefined":
        return None
    if recorded.get("how") == "not loaded":
        return {"fails", "unreadable"}
    return {recorded["verdict"], "wrong"} if recorded.get("numbers") == "unmeasured" else {recorded["verdict"]}


def agrees(case, recorded, report):
    verdicts = right_verdicts(case, recorded)
    if verdicts is not None and report.verdict not in verdicts:
        return False
    if "cpu" not in recorded or case["family"] == "broken" or recorded.get("how") == "not loaded":
        return True
    groups = {}
    for node in report.nodes:
        groups.setdefault((node.placement, node.subgraph), set()).add(node.output)
    offloaded = {frozenset(group) for (placement, _), group in groups.items() if placement == "accelerator"}
    on_cpu = groups.get(("cpu", None), set())
    return offloaded == {frozenset(group) for group in recorded["accelerator"] if group} and on_cpu == set(
        recorded["cpu"]
    )
