"""What `opscope site` refuses, and what it leaves alone. Nothing here downloads."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from opscope.cli import main
from opscope.site import tools
from opscope.site.folders import move_in


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def read(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


@pytest.fixture
def earlier(tmp_path):
    """A site, to which its owner has added files."""
    target = tmp_path / "new/site"
    move_in(write(tmp_path / "first", {"index.html": "1", "lab/a": "1", "gone/b": "1"}), target)
    return write(target, {"CNAME": "mine", ".git/HEAD": "mine"})


@pytest.fixture
def refused(capsys):
    def message(folder):
        assert main(["site", str(folder)]) == 1
        return capsys.readouterr().err

    return message


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("", "DIR is empty"),
        ("index.html", "index.html is not a folder"),
        ("index.html/site", "index.html is not a folder"),
        (".", "is not empty, and is not a site"),
    ],
)
def test_a_folder_that_will_not_do(refused, tmp_path, monkeypatch, folder, message):
    monkeypatch.chdir(write(tmp_path, {"index.html": "mine"}))
    assert message in refused(folder)
    assert read(tmp_path) == {"index.html": "mine"}


def test_a_missing_extra(refused, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlite_core", None)
    assert 'pip install ".[site]"' in refused(tmp_path / "site")
    assert not (tmp_path / "site").exists()


def test_a_missing_npm(refused, tmp_path, monkeypatch):
    monkeypatch.setattr(tools, "EXTRA", "")
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "needs npm" in refused(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for npm is a shell script")
def test_a_failed_download_leaves_the_earlier_site(refused, earlier, tmp_path, monkeypatch):
    write(tmp_path, {"bin/npm": "#!/bin/sh\necho no network >&2; exit 1"})
    (tmp_path / "bin/npm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(tools, "EXTRA", "")
    before = read(earlier)
    assert "npm failed, so nothing was written. It said:\nno network" in refused(earlier)
    assert read(earlier) == before


def test_a_new_build_replaces_only_what_the_last_one_wrote(earlier, tmp_path):
    move_in(write(tmp_path / "second", {"index.html": "2", "lab/c": "2"}), earlier)
    assert read(earlier) == {
        ".opscope-site": "index.html\nlab\n",
        "index.html": "2",
        "lab/c": "2",
        "CNAME": "mine",
        ".git/HEAD": "mine",
    }


@pytest.mark.parametrize("renames", range(7))
def test_ctrl_c_at_any_rename_puts_the_earlier_site_back(earlier, tmp_path, monkeypatch, renames):
    before, turns = read(earlier), iter(range(100))

    def rename(source, target):
        if next(turns) == renames:
            raise KeyboardInterrupt
        os.rename(source, target)  # noqa: PTH104
        return target

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        move_in(write(tmp_path / "second", {"index.html": "2", "lab/c": "2"}), earlier)
    assert read(earlier) == before
