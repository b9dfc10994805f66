"""The one loader of frames."""

import tracemalloc
import zipfile

import numpy as np
import pytest
from PIL import Image

from support.models import Net
from tidlcheck.errors import SettingsError
from tidlcheck.formats import read_model
from tidlcheck.frames.inputs import Input, inputs_of
from tidlcheck.frames.loader import load_frames
from tidlcheck.frames.preprocessing import preprocessing

IMAGE = Input("x", (1, 3, 4, 6), "float32")
PAIR = [Input("left", (1, 3, 4, 6), "float32"), Input("right", (1, 3, 4, 6), "float32")]
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), dtype="uint8")
STACK = np.random.default_rng(0).normal(size=(5, 1, 3, 4, 6)).astype("float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def load(sources, inputs=IMAGE, is_calibration=True, **flags):
    inputs = inputs if isinstance(inputs, list) else [inputs]
    return load_frames(sources, inputs, preprocessing(**flags), is_calibration=is_calibration)


def values(frames, name="x"):
    return np.stack([frame[name] for frame in frames])


def grey(name, level):
    Image.new("RGB", (6, 4), (level,) * 3).save(name)
    return name


@pytest.mark.parametrize(
    "form",
    [
        lambda stack: stack,
        lambda stack: stack[:, 0],
        lambda stack: stack[:, 0].transpose(0, 2, 3, 1),
        lambda stack: stack.transpose(0, 1, 3, 4, 2),
        lambda stack: np.asfortranarray(stack),
        lambda stack: stack.astype(">f8"),
    ],
)
@pytest.mark.parametrize("holder", ["memory", "npy", "npz", "compressed"])
def test_every_form_of_a_stack_gives_the_same_frames(form, holder):
    np.save("a.npy", form(STACK))
    np.savez("a.npz", image=form(STACK))
    np.savez_compressed("b.npz", x=form(STACK))
    frames = load({"memory": form(STACK), "npy": "a.npy", "npz": "a.npz", "compressed": "b.npz"}[holder])
    assert len(frames) == 5 and frames[0]["x"].dtype == np.float32
    np.testing.assert_array_equal(values(frames), STACK)
    np.testing.assert_array_equal(values(frames[3:]), STACK[3:])
    assert bool(frames.notes) == (form(STACK).shape[-1] == 3)


def test_sources_follow_one_another_and_a_bare_buffer_has_the_input_s_type():
    STACK[:2].tofile("a.bin")
    np.save("b.npy", STACK[2, 0])
    frames = load(["a.bin", "b.npy", STACK[3:]])
    np.testing.assert_array_equal([frames[at]["x"] for at in range(-5, 0)], STACK)
    assert [path.name for path in frames.files] == ["a.bin", "b.npy"]


def test_a_batch_is_filled_whole():
    batch = Input("x", (2, 3, 4, 6), "float32")
    assert len(load(STACK[:4, 0], batch)) == 2
    with pytest.raises(SettingsError, match="no stack of frames"):
        load(STACK[:, 0], batch)


def test_only_a_frame_at_a_time_is_in_memory():
    np.savez_compressed("big.npz", x=np.zeros((200, 3, 64, 64), "float32"))
    tracemalloc.start()
    frames = load("big.npz", Input("x", (1, 3, 64, 64), "float32"))
    count = sum(1 for _ in range(2) for _ in frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400 and peak < 200 * 3 * 64 * 64 * 4 / 4


def test_arrays_go_by_name_and_the_mean_applies_to_each_image():
    np.savez("a.npz", right=STACK + 200, sizes=np.ones((5, 2)), left=STACK, labels=np.arange(5))
    frames = load("a.npz", [*PAIR, Input("sizes", (1, 2), "float32")], mean=[1, 2, 3], std=2)
    mean = np.reshape([1, 2, 3], (3, 1, 1))
    np.testing.assert_allclose(values(frames, "left"), (STACK - mean) / 2, atol=1e-5)
    np.testing.assert_allclose(values(frames, "right"), (STACK + 200 - mean) / 2, atol=1e-4)
    assert (values(frames, "sizes") == 1).all()
    assert "'labels'" in frames.notes[0] and "only to 'left', 'right'" in frames.notes[1]


def test_a_subfolder_for_each_input(folder):
    for name, level in (("left", 10), ("right", 200)):
        (folder / name).mkdir()
        grey(f"{name}/0.png", level)
    (frame,) = load(".", PAIR, scale=1)
    assert (frame["left"].mean(), frame["right"].mean()) == (10, 200)
    grey("left/1.png", 0)
    with pytest.raises(SettingsError, match="more frames for some inputs"):
        load(".", PAIR, scale=1)


def test_a_folder_is_searched_whole_and_what_is_skipped_is_named(folder):
    (folder / "sub").mkdir()
    (folder / "sub" / "loop").symlink_to(folder)
    (folder / "labels.csv").write_text("a,1")
    for level, name in enumerate(["a.PNG", "b.tif", "c.gif", "d.tga", "e.ppm", "sub/f.bmp"]):
        grey(name, level)
    frames = load(".", scale=1)
    assert values(frames).mean(axis=(1, 2, 3, 4)).tolist() == list(range(6))
    assert frames.notes == ("Not taken as frames: labels.csv, sub/loop.",)


@pytest.mark.parametrize("text", ["a b.png\nc.png", '\ufeff# frames\r\n\r\n"a b.png" 7\r\nc.png\t3\r\n'])
def test_a_list_however_it_was_saved(text, folder):
    (folder / "set").mkdir()
    grey("set/a b.png", 1)
    grey("set/c.png", 2)
    (folder / "set/list.txt").write_bytes(text.encode())
    assert values(load("set/list.txt", scale=1)).mean(axis=(1, 2, 3, 4)).tolist() == [1, 2]


def test_an_image_and_its_pixels_as_an_array_give_the_same_numbers():
    Image.fromarray(PIXELS).save("a.png")
    expected = ((PIXELS - [1, 2, 3]) / 4).transpose(2, 0, 1)
    for source in ("a.png", PIXELS):
        np.testing.assert_array_equal(load(source, mean=[1, 2, 3], scale=0.25)[0]["x"][0], expected)
    last = Input("x", (1, 4, 6, 3), "float32")
    np.testing.assert_array_equal(load("a.png", last, scale=1, bgr=True)[0]["x"][0], PIXELS[..., ::-1])


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bits_are_scaled_and_not_clipped(name):
    Image.fromarray(np.full((4, 6), 64 * 257, "uint16")).save(name)
    assert (values(load(name, scale=1)) == 64).all()
    assert (values(load(name, Input("x", (1, 1, 4, 6), "uint16"))) == 64 * 257).all()
    boxed = values(load(name, Input("x", (1, 1, 8, 6), "float32"), scale=1, resize="letterbox"))
    assert boxed[0, 0, 0, :, 0].tolist() == [114, 114, 64, 64, 64, 64, 114, 114]


def test_a_rotated_image_is_set_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save("a.png", exif=exif)
    np.testing.assert_array_equal(load("a.png", scale=1)[0]["x"][0], PIXELS.transpose(2, 0, 1))


def test_a_quantised_input_is_quantised():
    net = Net()
    net("DequantizeLinear", net.input(1, 3, 4, 6, dtype="int8", name="x"), 1 / 255, np.int8(-128))
    (input,) = inputs_of(read_model(net.model()))
    grey("a.png", 200)
    sources = [("a.png", {"scale": 1 / 255}), ("a.png", {})]
    sources += [(np.full(input.shape, given), {}) for given in (200 / 255, np.uint8(200), np.int8(72))]
    for source, flags in sources:
        frame = load(source, input, **flags)[0]["x"]
        assert frame.dtype == np.int8 and (frame == 72).all()
    clipped = load("a.png", input, scale=1)
    assert (values(clipped) == 127).all() and "100% of the values are clipped" in clipped.notes[0]
    with pytest.raises(SettingsError, match="give the --mean and --scale"):
        load("a.png", Input("x", input.shape, "int8", quantization=(0.0186, -14)))


def test_an_integer_input_takes_only_what_it_can_hold():
    unsigned, signed = Input("x", IMAGE.shape, "uint8"), Input("x", IMAGE.shape, "int8")
    assert (values(load(grey("a.png", 200), unsigned)) == 200).all()
    assert (values(load("a.png", signed, mean=128)) == 72).all()
    for input, flags in ((unsigned, {"mean": 128, "scale": 1 / 128}), (signed, {})):
        with pytest.raises(SettingsError, match="cannot hold"):
            load("a.png", input, **flags)


@pytest.mark.parametrize(
    ("low", "high", "are_pixels"), [(0, 64, False), (0, 65, True), (0, 255, True), (-1, 255, False)]
)
def test_pixels_for_a_float_input_need_a_scale(low, high, are_pixels):
    floats = np.linspace(low, high, 72).reshape(IMAGE.shape)
    assert len(load(floats, scale=1)) == len(load(floats, is_calibration=False)) == 1
    if are_pixels:
        with pytest.raises(SettingsError, match="--scale 1 if"):
            load(floats)
    else:
        assert len(load(floats)) == 1


@pytest.mark.parametrize("is_calibration", [False, True])
def test_nan_and_images_without_a_scale_need_the_user_s_word(is_calibration):
    frames = STACK.copy()
    frames[4, 0, 0, 0, 0] = np.nan
    for source, words in ((frames, "NaN"), (grey("a.png", 200), "--scale"), (PIXELS, "--scale")):
        with pytest.raises(SettingsError, match=words):
            load(source, is_calibration=is_calibration)
    assert np.isnan(values(load(frames, is_calibration=is_calibration, allow_nan=True))).sum() == 1


def test_an_infinity_serves_a_comparison_and_no_calibration():
    frame = np.full(IMAGE.shape, np.inf)
    assert len(load(frame, is_calibration=False)) == 1
    with pytest.raises(SettingsError, match="infinity"):
        load(frame)


def test_bad_files_are_named(folder):
    np.save("good.npy", STACK)
    np.save("pickled.npy", np.array([{}]))
    np.savez("names.npz", a=STACK, b=STACK)
    np.savez_compressed("flipped.npz", x=STACK)
    good, packed = (folder / "good.npy").read_bytes(), (folder / "flipped.npz").read_bytes()
    (folder / "flipped.npz").write_bytes(packed[:500] + bytes([packed[500] ^ 1]) + packed[501:])
    (folder / "cut.npy").write_bytes(good[:-1])
    with zipfile.ZipFile("header.npz", "w") as archive:
        archive.writestr("x.npy", good.replace(b"6)", b"6 ", 1))
    Image.fromarray(PIXELS).save("cut.png")
    (folder / "cut.png").write_bytes((folder / "cut.png").read_bytes()[:60])
    (folder / "empty.jpg").touch()
    (folder / "short.bin").write_bytes(bytes(7))
    (folder / "list.txt").write_text("absent.png")
    (folder / "nothing").mkdir()
    for name in ["absent.npy", *(path.name for path in folder.iterdir() if path.name != "good.npy")]:
        with pytest.raises(SettingsError, match=name):
            load(name, scale=1)
    with pytest.raises(SettingsError, match="not both"):
        load(["good.npy", grey("a.png", 1)], scale=1)


TORCHVISION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
IN_PIXELS = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
FRACTIONS = PIXELS.astype("float32") / 255


@pytest.mark.parametrize("is_calibration", [True, False])
@pytest.mark.parametrize(
    ("frame", "flags", "advice"),
    [
        (PIXELS, TORCHVISION, "--mean 123.67,116.28,103.53 and --std 58.395,57.12,57.375"),
        (PIXELS, {"mean": 0.5, "scale": 2}, "--mean 127.5 and --std 127.5"),
        (FRACTIONS, IN_PIXELS, "--mean 0.485,0.456,0.406 and --std 0.229,0.224,0.225"),
    ],
)
def test_a_mean_in_other_units_than_the_pixels_is_refused(frame, flags, advice, is_calibration):
    with pytest.raises(SettingsError) as refusal:
        load(frame, is_calibration=is_calibration, **flags)
    assert refusal.value.for_command_line().endswith(advice)


def test_a_mean_in_the_units_of_the_pixels_is_taken():
    from_pixels, from_fractions = values(load(PIXELS, **IN_PIXELS)), values(load(FRACTIONS, **TORCHVISION))
    np.testing.assert_allclose(from_pixels, from_fractions, atol=1e-5)
    centred = values(load(PIXELS, mean=0.5, scale=1 / 256))
    np.testing.assert_allclose(centred.max(), (PIXELS.max() - 0.5) / 256, rtol=1e-6)
