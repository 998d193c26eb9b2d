import io
import json
import zipfile

import numpy as np
import pytest
import torch
from api_programs import halve_until, rewrite_archive

import tensorscript as ts


def zip_of(entries, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()


def checkpoint():
    file = io.BytesIO()
    torch.save({"weight": torch.ones(2)}, file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the file is empty"),
        (b"print('hello')", "it is not a zip file"),
        (checkpoint(), "a file from torch.save"),
        (zip_of({"x.npy": ""}), "a zip file with no manifest.json"),
        (zip_of({"manifest.json": json.dumps({"name": "app"})}), "another program's"),
        (zip_of({"manifest.json": "{"}), "the manifest is malformed"),
        (zip_of({"manifest.json": "[" * 100_000}), "the manifest is malformed"),
        (zip_of({"manifest.json": "{}"}, zipfile.ZIP_DEFLATED), "manifest.json is compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(data, message, tmp_path):
    (tmp_path / "a.tsa").write_bytes(data)
    with pytest.raises(ts.ArchiveError, match=rf"a\.tsa: .*{message}"):
        ts.load(tmp_path / "a.tsa")
    with pytest.raises(ts.ArchiveError, match=message):
        ts.load(io.BytesIO(data))


def test_a_truncated_archive_is_called_that(halving_archive):
    data = halving_archive.read_bytes()
    for length in [*range(50, len(data), 997), len(data) - 1]:
        with pytest.raises(ts.ArchiveError, match="truncated"):
            ts.load(io.BytesIO(data[:length]))


def test_a_flipped_bit_is_found_or_harmless(halving_archive):
    data, found, x = halving_archive.read_bytes(), 0, np.arange(4.0)
    places = [*range(0, len(data), 101), *range(len(data) - 400, len(data))]
    for place in places:
        damaged, again = bytearray(data), io.BytesIO()
        damaged[place] ^= 0x10
        try:
            loaded = ts.load(io.BytesIO(damaged))
        except ts.ArchiveError:
            found += 1
            continue
        loaded.save(again)
        assert again.getvalue() == data
    assert found > len(places) / 3
    assert loaded(x, 0.5)[1] == halve_until(x, 0.5)[1]


def test_an_entry_that_was_replaced_fails_its_checksum(halving_archive, tmp_path):
    def edit(manifest, entries):
        entries[manifest["extra_files"]["notes.txt"]] = b"thirds"

    path = rewrite_archive(halving_archive, tmp_path / "a.tsa", edit, fix_checksums=False)
    with pytest.raises(ts.ArchiveError, match=r"altered: extra/.*notes\.txt fails its checksum"):
        ts.load(path)


def first_weight(manifest):
    return next(iter(manifest["methods"]["forward"]["weights"].values()))


def with_state_array(manifest, **changes):
    array = {"storage": 0, "dtype": "float32", "offset": 0, "shape": [2], "strides": [4]}
    manifest["state"].update(storages=[first_weight(manifest)], arrays=[{**array, **changes}])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m, e: m.update(version=2, producer="9.0"), "newer format 2, from tensorscript 9.0"),
        (lambda m, e: m.update(version="1"), "malformed"),
        (lambda m, e: m.pop("methods"), "malformed: it lacks 'methods'"),
        (lambda m, e: m.update(methods={}), "lists no method"),
        (lambda m, e: m["state"].update(leaves=[1]), "the state does not fit"),
        (lambda m, e: m["methods"]["forward"].update(ir="../../secret"), "lacks '../../secret'"),
        (lambda m, e: m["methods"]["forward"].update(signature=[{"Run": 1}]), "malformed"),
        (lambda m, e: first_weight(m).update(shape=[2**40, 2**20]), "but the shape"),
        (lambda m, e: e.update({"weights.safetensors": b"\xff" * 8}), "longer than their file"),
        (lambda m, e: e.update({"weights.safetensors": e["weights.safetensors"][:-9]}), "outside"),
        (lambda m, e: with_state_array(m, shape=[2**40]), "malformed"),
        (lambda m, e: with_state_array(m, offset=-8), "malformed"),
        (lambda m, e: with_state_array(m, dtype="object"), "unknown dtype"),
    ],
)
def test_a_malformed_manifest_is_refused(projection_archive, tmp_path, edit, message):
    with pytest.raises(ts.ArchiveError, match=message):
        ts.load(rewrite_archive(projection_archive, tmp_path / "a.tsa", edit))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m, e: e.update({m["methods"]["forward"]["ir"]: b"func.func"}), "IR is malformed"),
        (lambda m, e: first_weight(m).update(steps=[["reshape", [-1]]]), "should be"),
        (lambda m, e: first_weight(m).update(steps=[["tile", [9]]]), "cannot tile"),
    ],
)
def test_ir_and_weights_are_checked_before_a_rebuild(projection_archive, tmp_path, edit, message):
    with pytest.raises(ts.ArchiveError, match=message):
        ts.load(rewrite_archive(projection_archive, tmp_path / "a.tsa", edit), native=False)


def test_wrong_arguments_are_not_blamed_on_the_archive(halving_archive, tmp_path):
    with pytest.raises(FileNotFoundError):
        ts.load(tmp_path / "missing.tsa")
    with pytest.raises(ts.ArgumentError, match="a path or a binary file object, but got bytes"):
        ts.load(halving_archive.read_bytes())
    with pytest.raises(ts.ArgumentError, match="device must be"):
        ts.load(halving_archive, device="tpu")
