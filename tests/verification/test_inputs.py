"""What the models are fed, and the hypotheses on what the other side was fed."""

import numpy as np
import pytest
from PIL import Image

import tidlcheck
from support.models import Net, run
from support.verifying import classifier, in_8_bits, names, with_weights_changed

MODEL = classifier()
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 12, 3), dtype="uint8")
X = PIXELS.transpose(2, 0, 1)[None].astype("float32")
MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])


def normalised(pixels, mean=MEAN, std=STD):
    return (pixels - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))


def results(values):
    return run(MODEL, {"image": np.ascontiguousarray(values, "float32")})[0]


@pytest.fixture
def image(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.mark.parametrize("rounds", [np.asarray, in_8_bits], ids=["float", "8 bits"])
@pytest.mark.parametrize(
    ("fed", "expected", "words"),
    [
        (normalised(X), [], None),
        (X / 255, ["input-scale"], "with mean 0 and scale 0.0039216 (0..1)"),
        (X, ["input-scale"], "with mean 0 and scale 1 (0..255)"),
        (normalised(X, [90, 140, 60], [40, 50, 80]), ["input-scale"], "with mean "),
        (normalised(X[:, ::-1]), ["swapped-channels"], "as BGR, and not RGB"),
        (normalised(X)[:, ::-1], ["swapped-channels"], "as BGR, and not RGB"),
        (X[:, ::-1] / 255, ["input-scale", "swapped-channels"], "(0..1)"),
        (0 * X, ["ignores-input"], "an input of zeros"),
        (normalised(0 * X), ["ignores-input"], "a black image"),
        (normalised(X).transpose(0, 2, 3, 1).reshape(X.shape), ["input-layout"], "in NHWC order"),
        (np.roll(normalised(X), 1, 3), ["pixel-shift"], "1 pixel right"),
        (normalised(X[..., ::-1]), [], None),
    ],
)
def test_a_wrongly_fed_image(image, fed, expected, words, rounds):
    result = tidlcheck.verify(MODEL, rounds(results(fed)), images=image, mean=MEAN, scale=1 / STD)
    assert names(result) == expected
    assert result.matches == np.array_equal(fed, normalised(X))
    assert words is None or words in result.diagnoses[0].message


def test_an_unusual_mean_and_scale_are_recovered(image):
    result = tidlcheck.verify(MODEL, results(normalised(X, [90, 140, 60], [40, 50, 80])), images=image, scale=1 / 255)
    assert "with mean 90,140,60 and scale 0.025,0.02,0.0125," in result.diagnoses[0].message


def test_arrays_of_unknown_preprocessing_and_a_saved_reference():
    result = tidlcheck.verify(results(X / 127.5 - 1), MODEL, data=X / 255)
    assert result.diagnoses[0].message.startswith("the reference was fed 'image' x 2 + -1")


def test_a_fault_in_the_first_layer_is_not_blamed_on_the_input():
    result = tidlcheck.verify(MODEL, with_weights_changed(MODEL, "stem"))
    assert (result.first_divergence.node, names(result)) == ("stem", ["changed-node"])


def test_a_model_that_ignores_its_input():
    def model(factor):
        net = Net()
        return net.model(net("Add", net("Mul", net("Sin", net.input(1, 30)), factor), net.random(1, 30)))

    assert "ignores-input" in names(tidlcheck.verify(model(1.0), model(0.0)))
    assert "ignores-input" not in names(tidlcheck.verify(model(1.0), model(0.5)))


@pytest.mark.parametrize("join", [np.stack, np.concatenate, lambda arrays: np.stack(arrays).ravel()])
def test_the_worst_of_several_samples_is_reported(join):
    samples = np.random.default_rng(0).normal(size=(3, 1, 3, 12, 12)).astype("float32")
    right = [results(sample) for sample in samples]
    assert tidlcheck.verify(MODEL, join(right), data=samples).matches
    result = tidlcheck.verify(MODEL, join([right[0], 2 * right[1], right[2]]), data=samples)
    assert (names(result), result.notes) == (["output-scale"], ("the figures are of sample 2 of 3, the worst",))
    assert names(tidlcheck.verify(MODEL, join([right[0]] * 3), data=samples)) == ["ignores-input"]


@pytest.mark.parametrize("name", ["in.npz", "in.npy", "in.bin"])
def test_saved_inputs_can_be_fed_again(tmp_path, name):
    tidlcheck.verify(MODEL, MODEL, seed=3, save_inputs=tmp_path / name)
    read = {"z": lambda path: np.load(path)["image"], "y": np.load, "n": lambda path: np.fromfile(path, "float32")}
    theirs = results(read[name[-1]](tmp_path / name).reshape(X.shape))
    assert tidlcheck.verify(MODEL, theirs, data=tmp_path / name).matches
    assert tidlcheck.verify(MODEL, theirs, seed=3).matches
    assert "seeded inputs" in tidlcheck.verify(MODEL, theirs, seed=4).notes[0]


@pytest.mark.parametrize(
    ("resize", "corner", "edge"), [("stretch", 250, 250), ("crop", 10, 10), ("letterbox", 114, 250)]
)
def test_ways_to_resize(tmp_path, resize, corner, edge):
    wide = np.full((16, 64, 3), 10, "uint8")
    wide[:, :16, 2] = 250
    Image.fromarray(wide).save(tmp_path / "wide.bmp")
    net = Net()
    model = net.model(net("Neg", net.input(1, 16, 16, 3)))
    tidlcheck.verify(
        model, model, images=tmp_path / "wide.bmp", resize=resize, bgr=True, scale=1, save_inputs=tmp_path / "x.npy"
    )
    assert np.load(tmp_path / "x.npy")[0, [0, 8], 0, 0].tolist() == [corner, edge]
