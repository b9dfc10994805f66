"""Which nodes a fix is said to have taken out and put in."""

import tidlcheck
from support.reports import SAMPLES, SEGMENTER, pooled
from tidlcheck.formats import read_model
from tidlcheck.render.html.changes import changed_nodes


def changes_of(model):
    result = tidlcheck.fix(model, config=False)
    return {
        changed.change.name: ([node.label for node in changed.before], [node.label for node in changed.after])
        for changed in changed_nodes(read_model(model), result)
    }


def test_each_fix_has_its_own_nodes_though_two_work_on_one_convolution():
    changes = changes_of(SEGMENTER)
    assert changes["fold-batch-norm"] == (["stem.conv", "stem.bn"], ["stem.conv"])
    assert set(changes["fold-pad"][0]) == {"stem.pad", "stem.conv", "sample.pad", "sample.pool"}
    assert set(changes["fold-pad"][1]) == {"stem.conv", "sample.pool"}
    assert changes["fold-constants"][1] == ["stem.act", "join.act", "classifier"]


def test_all_the_nodes_that_replace_one_are_its_rewrites():
    assert changes_of(pooled("pool").model())["max-pool-chain"] == (["pool"], ["pool/MaxPool", "pool/MaxPool_1"])


def test_a_rewrite_of_what_another_made_leads_back_to_the_original():
    before, _ = changes_of(str(SAMPLES / "converted_from_onnx.pb"))["two-relus"]
    assert before == ["Abs", "Abs_1"]
