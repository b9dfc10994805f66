"""The advice on finding the node at fault fits what was given."""

import numpy as np
import pytest

import tidlcheck
from support.models import random_feeds, run
from support.verifying import classifier, with_inner_names_changed, with_weights_changed
from tidlcheck.render.verify import render_comparison

MODEL = classifier()
CHANGED = with_weights_changed(MODEL, "conv1")
FEEDS = random_feeds(MODEL)


def advice(reference, candidate, **keywords):
    result = tidlcheck.verify(reference, candidate, **keywords)
    assert not result.matches and result.how_to_locate in render_comparison(result)
    return result.how_to_locate


@pytest.mark.parametrize("factor", [0.3, np.nan])
def test_two_models_with_other_inner_names(factor):
    other = with_inner_names_changed(with_weights_changed(MODEL, "conv1", factor))
    assert advice(MODEL, other).startswith("The two models share no inner tensor's name")


def test_layers_that_were_compared_need_none():
    assert advice(MODEL, with_weights_changed(MODEL, "conv1", np.nan)) == ""


def test_layers_that_were_turned_off():
    assert "--no-layers" in advice(MODEL, CHANGED, layers=False)


def test_saved_outputs():
    (expected,), (actual,) = run(MODEL, FEEDS), run(CHANGED, FEEDS)
    assert "save inner tensors" in advice(MODEL, actual, data=FEEDS["image"])
    assert "give the model" in advice(expected, actual)
