import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.cases import ending, few, opsets, shapes, source
from support.extremes import assert_cured
from support.linting import PASS, outcome
from support.models import Net


@few
@given(
    st.sampled_from([1, 3]),
    st.sampled_from([None, (), (1,), (5,), (1, 5), ("m", 1), ("m", 5)]),
    st.sampled_from(["a", "b", "ab", "ac", "abc"]),
    st.fixed_dictionaries(
        {},
        optional={
            **dict.fromkeys(("transA", "transB"), st.integers(0, 1)),
            **dict.fromkeys(("alpha", "beta"), st.sampled_from([0.5, -2.0, 1.0])),
        },
    ),
    opsets(),
)
def test_any_gemm(rows, bias, variables, attrs, opset):
    assume(bias is not None or opset >= 11)
    assume(bias != () or "c" not in variables)
    net = Net(opset)
    given = {"a": (4, rows) if attrs.get("transA") else (rows, 4), "b": (5, 4) if attrs.get("transB") else (4, 5)}
    if bias is not None:
        given["c"] = [rows if size == "m" else size for size in bias]
    operands = [source(net, shape) if name in variables else net.random(*shape) for name, shape in given.items()]
    assert_cured(ending(net, net("Gemm", *operands, **attrs)))


@few
@given(shapes(0, 4), st.sampled_from(["vv", "vc", "cv"]), st.sampled_from(["none", "left", "right"]), st.data())
def test_any_matmul(batch, kinds, vector, data):
    net = Net()
    other = [size if data.draw(st.booleans()) else 1 for size in batch[data.draw(st.integers(0, len(batch))) :]]
    given = [(3,) if vector == "left" else (*batch, 2, 3), (3,) if vector == "right" else (*other, 3, 4)]
    operands = [source(net, s) if kind == "v" else net.random(*s) for kind, s in zip(kinds, given, strict=True)]
    assert_cured(ending(net, net("MatMul", *operands)))


@pytest.mark.parametrize(
    "equation",
    [
        *("bhid,bhjd->bhij", "bchw,kc->bkhw", "ij,jk", "i,j->ij", "bij->bj", "bij,bij->b", "ij,jk,kl->li"),
        *("...ij,jk->...ki", "bmchw,bnmc->bmhwn", "b i j, b j -> b i"),
    ],
)
@pytest.mark.parametrize("is_stored", [False, True])
def test_einsum(equation, is_stored):
    net = Net()
    terms = equation.replace(" ", "").replace("...", "xy").split("->")[0].split(",")
    given = [[ord(letter) % 3 + 2 for letter in term] for term in terms]
    operands = [net.random(*shape) if index and is_stored else source(net, shape) for index, shape in enumerate(given)]
    assert_cured(ending(net, net("Einsum", *operands, equation=equation)), "einsum-as-matmul")


def product(left, right, constant):
    net = Net()
    given = enumerate((left, right))
    net("MatMul", *(net.random(*shape) if at == constant else net("Tanh", net.input(*shape)) for at, shape in given))
    return net.model()


# TI's kernels gave the verdict of each of these shapes.
@pytest.mark.parametrize(
    ("left", "right", "constant"),
    [
        ((3, 1, 5), (3, 5, 6), 0),
        ((3, 4, 1), (3, 1, 6), 0),
        ((1, 3, 1, 5), (2, 3, 5, 6), 0),
        ((3, 4, 5), (3, 5, 1), 1),
        ((2, 3, 4, 5), (2, 1, 5, 1), 1),
    ],
)
def test_a_batch_of_constant_vectors_is_wrong_and_cured(left, right, constant):
    model = product(left, right, constant)
    assert outcome(model) == ("wrong", {"batch-of-vectors"})
    assert_cured(model, "batch-ahead-of-channels")


@pytest.mark.parametrize(
    ("left", "right", "constant"),
    [
        ((4, 5), (3, 5, 6), 0),
        ((3, 1, 5), (5, 6), 0),
        ((2, 3, 1, 5), (2, 3, 5, 6), 0),
        ((3, 4, 5), (3, 5, 6), 1),
        ((2, 1, 4, 5), (2, 1, 5, 1), 1),
    ],
)
def test_other_batches_of_constants_are_right(left, right, constant):
    assert outcome(product(left, right, constant)) == PASS
