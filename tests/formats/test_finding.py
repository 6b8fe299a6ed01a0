"""Which file a path means, and the limits that hold for our text in either of its files."""

import os
import shutil
import sys

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import FileMissingError, LoadError
from opscope.formats.text.lexer import MAX_TEXT_LENGTH
from opscope.ir.verifier import MAX_DEPTH
from tests.corpus import DATA

MLP = DATA / "paddle_corpus/mlp"
POINTER = "version https://git-lfs.github.com/spec/v1\n"
with_links = pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")


@pytest.fixture
def folder(tmp_path):
    """A Paddle model, among the files that gather around one."""
    folder = shutil.copytree(MLP, tmp_path / "my model")
    np.savez(folder / "cases.npz", x=1)
    np.savez(folder / "model.npz", x=1)
    (folder / "config.json").write_text("{}")
    (folder / "large.npz").write_text(POINTER)
    (folder / "._model.onnx").write_bytes(b"\0\5\26\7")
    (folder / "model.pdmodel").write_bytes(b"\x0a\x01")
    return folder


@pytest.mark.parametrize("rest", ["", "/", "/model", "/model.json", "/model.pdiparams"])
def test_a_model_is_found_among_other_files(folder, monkeypatch, rest):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(folder.parent))
    assert str(ox.load(f"~/my model{rest}")) == str(ox.load(MLP))


def test_two_programs_are_not_chosen_between(folder):
    ox.save(ox.load(folder), folder / "model.npz")
    for path in (folder, folder / "model"):
        with pytest.raises(LoadError, match="any of model.json, model.npz"):
            ox.load(path)


def test_a_folder_without_a_usable_program_says_why(folder):
    (folder / "model.json").unlink()
    for cause, name in [("Paddle 2", "model.pdmodel"), ("Git LFS pointer", "large.npz")]:
        with pytest.raises(LoadError, match=cause):
            ox.load(folder)
        (folder / name).unlink()
    with pytest.raises(FileMissingError, match="holds no program"):
        ox.load(folder)


@pytest.mark.parametrize("path", ["", "MODEL", "MODEL.ONNX"])
def test_onnx_says_which_extra_it_needs(tmp_path, monkeypatch, path):
    (tmp_path / "MODEL.ONNX").write_bytes(b"\x08\x07")
    (tmp_path / "config.json").write_text("{}")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ox.OpscopeError, match=r'MODEL.ONNX.*pip install "opscope\[onnx\]"'):
        ox.load(tmp_path / path)


@with_links
def test_weights_cannot_lead_out_of_the_folder(folder, tmp_path):
    weights = folder / "model.pdiparams"
    weights.symlink_to(outside := weights.rename(tmp_path / "private"))
    with pytest.raises(LoadError, match="outside the folder"):
        ox.load(folder)
    weights.unlink()
    weights.symlink_to(outside.rename(folder / "best"))
    (tmp_path / "alias").symlink_to(folder)
    assert ox.load(tmp_path / "alias").parameters


@with_links
def test_a_cache_of_links_into_one_store_loads(tmp_path):
    snapshot, blobs = tmp_path / "snapshots/main", tmp_path / "blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for number, name in enumerate(["model.json", "model.pdiparams"]):
        shutil.copyfile(MLP / name, blobs / str(number))
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    np.testing.assert_equal(ox.load(snapshot).parameters, ox.load(MLP).parameters)
    (blobs / "0").unlink()
    with pytest.raises(FileMissingError, match="is a link to .*, which is missing"):
        ox.load(snapshot / "model.json")


def nested(depth):
    opening = "".join(f"%y{level} = if(%c) {{\n" for level in range(depth))
    closing = "".join(f"}} else {{ yield(%c) }} yield(%y{level})\n" for level in range(depth)[::-1])
    text = f"%c = data() : bool[]\n{opening}yield(%c)\n{closing}"
    return text.removesuffix("yield(%y0)\n") + "fetch(%y0)"


@pytest.mark.parametrize("suffix", [".opir", ".npz"])
def test_a_program_at_the_nesting_limit_is_saved_and_runs(tmp_path, suffix):
    ox.save(ox.parse(nested(MAX_DEPTH)), tmp_path / f"deep{suffix}")
    assert ox.Executor(ox.load(tmp_path / f"deep{suffix}")).run({"c": True}) == [True]


@pytest.mark.parametrize("suffix", [".opir", ".npz"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested(MAX_DEPTH + 1), "nest at most 100"),
        (f"%x = constant({'[' * 100_000})", "nest at most 32"),
        ("%w = parameter() : float32[1000000, 1000000]\nfetch(%w)", "limit of 1 TiB"),
        ("%x = full(shape=[1000000, 1000000], value=0)\nfetch(%x)", "limit of 1 TiB"),
        ("%x = data() : bool[0, 1]\n%y = tile(%x, reps=[1, 10000000000000])\nfetch(%y)", "limit"),
        (f"%x = full(shape={[1] * 33}, value=0)\nfetch(%x)", "33 axes is past the limit"),
        ("%x = data() : float32[²]\nfetch(%x)", "Expected a size"),
        ("%x = data() : bool[*]\n%y = ensure_shape(%x, shape=-2)\nfetch(%y)", "negative"),
        ("%x = data() : bool[?]\n%y = split(%x, sizes=-2)\nfetch(%y)", "negative"),
        ("opscope 2\nfetch()", "newer opscope"),
        (nested(3)[:-40], "never closed|end of the text"),
    ],
    ids=range(11),
)
def test_text_past_a_limit_is_refused(tmp_path, suffix, text, cause):
    (tmp_path / "a.opir").write_text(text)
    np.savez(tmp_path / "a.npz", opscope_format=1, text=np.frombuffer(text.encode(), np.uint8))
    with pytest.raises(ox.OpscopeError, match=cause):
        ox.load(tmp_path / f"a{suffix}")


def test_text_that_is_too_long_is_not_read(tmp_path):
    with (tmp_path / "a.opir").open("wb") as stream:
        stream.truncate(MAX_TEXT_LENGTH + 1)
    with pytest.raises(LoadError, match="past the limit of 50,000,000 bytes"):
        ox.load(tmp_path / "a.opir")
