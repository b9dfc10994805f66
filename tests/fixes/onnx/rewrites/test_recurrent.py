import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.cases import assert_declined, ending, few, opsets, source
from support.extremes import assert_cured
from support.models import Net


def recurrent(op, steps, batch, direction, given, opset=14, **attrs):
    net = Net(opset)
    count, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    operands = [source(net, (steps, batch, 2)), net.random(count, gates * 3, 2), net.random(count, gates * 3, 3)]
    operands += [net.random(count, gates * 6) if "bias" in given else "", ""]
    for _ in range(1 + (op == "LSTM")):
        state = (count, batch, 3)
        operands.append(source(net, state) if "fed" in given else net.random(*state) if "stored" in given else "")
    operands += [net.random(count, 9)] * (op == "LSTM" and "peepholes" in given)
    outputs = net(op, *operands, hidden_size=3, direction=direction, outputs=2 + (op == "LSTM"), **attrs)
    return ending(net, *outputs)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
@few
@given(
    st.integers(1, 4),
    st.integers(1, 2),
    st.sampled_from(["forward", "reverse", "bidirectional"]),
    st.sets(st.sampled_from(["bias", "fed", "stored", "peepholes"])),
    st.integers(0, 1),
    opsets(),
)
def test_any_short_layer(op, steps, batch, direction, given, flag, opset):
    attrs = {
        "RNN": {"clip": 0.75 if flag else None},
        "GRU": {"linear_before_reset": flag},
        "LSTM": {"input_forget": flag},
    }
    assert_cured(recurrent(op, steps, batch, direction, given, opset, **attrs[op]), "unroll-recurrence")


def test_more_steps_than_a_split_or_concat_takes():
    assert_cured(recurrent("RNN", 27, 1, "bidirectional", {"bias"}), "unroll-recurrence")


def test_long_layer_is_declined():
    assert_declined(recurrent("LSTM", 200, 1, "forward", set()), "unroll-recurrence", "200 steps")
