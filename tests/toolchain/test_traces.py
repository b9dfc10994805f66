"""Folders written as TIDL writes its traces."""

import numpy as np
import pytest

import tidlcheck
from support.models import Net, random_feeds
from support.verifying import classifier, every_tensor, names, with_weights_changed

MODEL = classifier()
FEEDS = random_feeds(MODEL)
NEW, OLD = "{id:04d}_0001_0001_00001_{c:05d}_{w:05d}x{h:05d}", "{id:04d}_00001_{c:05d}_{w:05d}x{h:05d}"


def tensors(model=MODEL):
    found = every_tensor(model, FEEDS)
    return {**FEEDS, **dict(sorted(found.items(), key=lambda item: int(item[0][1:])))}


def write(folder, found, *, bits=8, floats=True, form=NEW, subgraph="subgraph_0", line="{at} {id} {name} \n"):
    folder.mkdir(exist_ok=True)
    table = ""
    for at, (name, values) in enumerate(found.items()):
        data_id = 2 * at
        _, c, h, w = values.shape
        stem = f"tidl_trace_{subgraph}_" + form.format(id=data_id, c=c, h=h, w=w)
        # Every other one is unsigned, with a zero point.
        zero, top = (2 ** (bits - 1) if at % 2 else 0), 2 ** (bits - 1) - 1
        if bits < 32:
            scale = top / np.abs(values).max()
            fixed = np.rint(values * scale)
            (fixed + zero).astype(f"{'u' * bool(zero)}int{bits}").tofile(folder / f"{stem}.y")
            (folder / f"{stem}_paded.y").write_bytes(b"123")
            values = fixed / scale
        if floats:
            values.astype("float32").tofile(folder / f"{stem}_float.bin")
        table += line.format(at=at, id=data_id, name=name)
    (folder / f"{subgraph}_tidl_net.bin.layer_info.txt").write_bytes(table.encode())
    return folder


@pytest.mark.parametrize(
    ("options", "precision"),
    [
        ({}, "8"),
        ({"floats": False}, "8"),
        ({"bits": 16, "floats": False}, "16"),
        ({"bits": 32}, "float"),
        ({"form": OLD}, "8"),
        ({"line": "{at} {id} 1 {name} \n"}, "8"),
        ({"line": "{at}\t{id}\t{name}\r\n\r\n"}, "8"),
    ],
)
def test_clean_traces_match_and_a_fault_is_found(tmp_path, options, precision):
    clean = tidlcheck.verify(MODEL, write(tmp_path / "clean", tensors(), **options), data=FEEDS)
    assert (clean.matches, clean.tolerance.precision, len(clean.layers)) == (True, precision, 12)
    faulty = write(tmp_path / "faulty", tensors(with_weights_changed(MODEL, "conv1", 3)), **options)
    result = tidlcheck.verify(MODEL, faulty, data=FEEDS)
    assert [layer.node for layer in result.layers if layer.role == "makes"] == ["conv1"]
    assert tidlcheck.verify(tmp_path / "clean", faulty).first_divergence.output == "t4"


def test_a_board_names_its_core_and_several_cores_are_refused(tmp_path):
    for path in list(write(tmp_path, tensors()).glob("tidl_trace*")):
        path.rename(path.with_name(f"C7x_1_{path.name}"))
    result = tidlcheck.verify(MODEL, tmp_path, data=FEEDS)
    assert result.matches and len(result.layers) == 12
    (tmp_path / "C7x_2_tidl_trace_subgraph_0_0002_0001_0001_00001_00001_00001x00001.y").write_bytes(b"1")
    with pytest.raises(tidlcheck.SettingsError, match="several cores"):
        tidlcheck.verify(MODEL, tmp_path, data=FEEDS)


def test_float_traces_bring_their_input(tmp_path):
    assert tidlcheck.verify(MODEL, write(tmp_path, tensors(), bits=32)).matches


def test_a_traced_input_shows_how_it_was_fed(tmp_path):
    result = tidlcheck.verify(MODEL, write(tmp_path, tensors()), data=FEEDS["image"][:, ::-1])
    assert (result.first_divergence.node, names(result)) == ("image", ["swapped-channels"])


def test_each_subgraph_has_its_own_table_and_the_last_trace_stands_for_a_missing_output(tmp_path):
    items = list(tensors().items())
    write(tmp_path, dict(items[:5]), subgraph="subgraph_1")
    write(tmp_path, dict(items[6:10]), subgraph="subgraph_11")
    (tmp_path / "artefacts" / "tempDir").mkdir(parents=True)
    for table in tmp_path.glob("*.txt"):
        table.rename(tmp_path / "artefacts" / "tempDir" / table.name)
    with pytest.raises(tidlcheck.SettingsError, match="--layer-info"):
        tidlcheck.verify(MODEL, tmp_path)
    result = tidlcheck.verify(MODEL, tmp_path, data=FEEDS, layer_info=tmp_path / "artefacts")
    assert (result.matches, len(result.layers), [output.name for output in result.outputs]) == (True, 9, ["t8"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("tidl_trace_subgraph_0_0002_0001_0001_00001_00004_00012x00012.y", b"short", "holds 5 bytes"),
        ("tidl_trace_subgraph_0_0002_0001_0001_00001_00001_00001x00001.y", b"1", "two networks"),
        ("tidl_trace_other_0002_0001_0001_00001_00001_00001x00001.y", b"1", "cannot tell which"),
        ("subgraph_0_tidl_net.bin.layer_info.txt", b"0;0;image\n", "INDEX ID NAME"),
        ("subgraph_0_tidl_net.bin.layer_info.txt", "0 0 image".encode("utf-16"), "not UTF-8"),
        ("subgraph_0_tidl_net.bin.layer_info.txt", b"0 999 image\n", "no trace"),
        ("subgraph_0_tidl_net.bin.layer_info.txt", b"0 2 stranger\n", "in common"),
        ("subgraph_0_tidl_net.bin.layer_info.txt", b"0 0 image\n", "in common"),
    ],
)
def test_a_bad_folder_is_refused(tmp_path, name, content, words):
    (write(tmp_path, tensors()) / name).write_bytes(content)
    with pytest.raises(tidlcheck.SettingsError, match=words):
        tidlcheck.verify(MODEL, tmp_path, data=FEEDS)


def test_the_stale_channels_in_the_trace_of_a_global_pool_are_not_compared(tmp_path):
    net = Net()
    pooled = net("GlobalAveragePool", net.conv(net.input(1, 3, 12, 12, name="image"), 3, 4), name="pool")
    model = net.model(net.conv(pooled, 4, 6, 1, name="head"))
    found = tensors(with_weights_changed(model, "head"))
    found[pooled][:, 1:] = 7
    first = tidlcheck.verify(model, write(tmp_path, found, bits=32)).first_divergence
    assert (first.node, first.merged) == ("head", ("pool",))


def test_a_table_from_another_import_is_suspected(tmp_path):
    found = tensors()
    shifted = dict(zip(list(found)[1:], found.values(), strict=False))
    for folder, traced, is_suspect in (("shifted", shifted, True), ("own", found, False)):
        result = tidlcheck.verify(with_weights_changed(MODEL, "stem"), write(tmp_path / folder, traced), data=FEEDS)
        assert not result.matches and any("one import" in note for note in result.notes) == is_suspect
