import json
import shutil
import sys
import types

import numpy as np
import pytest

import opscope as ox
from opscope.cli import main
from opscope.cli.inputs import read_feeds
from opscope.core.summary import duration
from tests.corpus import CORPUS, DATA

MODEL = ox.example("while_with_if")


def command(capsys, *arguments):
    try:
        status = main([str(each) for each in arguments])
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


@pytest.mark.parametrize("place", ["cpu", "sim:0"])
def test_run_saves_paddle_s_results(capsys, tmp_path, place):
    feed, saved = MODEL / "run_1.npz", tmp_path / "out.NPZ"
    status, out, _ = command(capsys, "run", MODEL, "--feed", feed, "--place", place, "-o", saved)
    assert status == 0 and "output 0: float32" in out
    with np.load(saved) as ours, np.load(feed) as theirs:
        np.testing.assert_allclose(ours["out:0"], theirs["out:0"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_run_makes_up_the_same_inputs_each_time(capsys, folder):
    first = command(capsys, "run", folder / "model.json")
    assert first[0] == 0 and first == command(capsys, "run", folder / "model")


def test_show_prints_text_and_writes_pictures(capsys, tmp_path):
    assert command(capsys, "show", MODEL)[1].strip() == str(ox.load(MODEL))
    assert "shadow_feed" in command(capsys, "show", MODEL, "--place", "sim")[1]
    for suffix, sign in [("svg", "<svg"), ("dot", "digraph"), ("opir", "opscope 1")]:
        assert command(capsys, "show", MODEL, "-o", tmp_path / f"a.{suffix}")[0] == 0
        assert sign in (tmp_path / f"a.{suffix}").read_text(encoding="utf-8")


def test_show_converts_a_model(capsys, tmp_path):
    feed = ("--feed", MODEL / "run_1.npz")
    assert command(capsys, "show", MODEL, "-o", tmp_path / "a.npz")[0] == 0
    assert command(capsys, "run", tmp_path, *feed) == command(capsys, "run", MODEL, *feed)
    assert "overwrite an input" in command(capsys, "run", tmp_path, "-o", tmp_path / "a.npz")[2]
    assert "text alone" in command(capsys, "show", MODEL, "-o", tmp_path / "a.opir")[1]
    status, _, error = command(capsys, "run", tmp_path / "a.opir")
    assert status == 1 and "a.opir is text alone, so the weights of" in error


def test_a_failed_write_of_the_outputs_leaves_the_old_file(capsys, tmp_path, monkeypatch):
    def fill_the_disk(stream, **arrays):
        stream.write(b"PK")
        raise OSError(28, "No space left on device")

    file = tmp_path / "out.npz"
    file.write_text("old")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    status, _, error = command(capsys, "run", MODEL, "-o", file)
    assert status == 1 and "out.npz was not written: No space" in error
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "old"


def test_random_inputs_suit_images_and_text(capsys, tmp_path):
    (tmp_path / "a.opir").write_text("""
        %first = data() : float32[?, 3, ?, ?]
        %last = data() : uint8[1, ?, ?, 3]
        %ids = data() : int64[?, ?]
        %attention_mask = data() : int64[?, ?]
        fetch(%first, %last, %ids, %attention_mask)
    """)
    assert command(capsys, "run", tmp_path / "a.opir", "-o", tmp_path / "out.npz")[0] == 0
    with np.load(tmp_path / "out.npz") as outputs:
        first, last, ids, mask = outputs.values()
    assert (first.shape, last.shape) == ((2, 3, 224, 224), (1, 224, 224, 3))
    assert ids.shape == mask.shape == (2, 2) and ids.max() < 2 and mask.all()


def test_trace_prints_the_events_or_writes_a_page(capsys, tmp_path):
    status, out, _ = command(capsys, "trace", MODEL, "--feed", MODEL / "run_1.npz")
    assert status == 0 and out.startswith("Trace: ") and "trip 1 starts" in out
    status, out, _ = command(capsys, "trace", MODEL, "--place", "sim:0", "-o", tmp_path / "a.html")
    assert status == 0 and "Wrote" in out
    assert "sim:0 (simulated)" in (tmp_path / "a.html").read_text(encoding="utf-8")
    status, _, error = command(capsys, "trace", MODEL, "-o", tmp_path / "a.svg")
    assert status == 1 and "must end in .html" in error


def test_trace_keeps_the_steps_up_to_a_failure(capsys, tmp_path):
    status, _, error = command(capsys, "trace", MODEL, "--max-trips", 1, "-o", tmp_path / "a.html")
    assert status == 1 and "max_trips" in error
    assert '"kind":"error"' in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_init_never_overwrites(capsys, tmp_path):
    assert command(capsys, "init", tmp_path / "my course")[0] == 0
    edited, deleted, *_ = sorted((tmp_path / "my course/lessons").glob("*.ipynb"))
    edited.write_text("my work")
    deleted.unlink()
    assert "Copied 1 file" in command(capsys, "init", tmp_path / "my course")[1]
    assert edited.read_text() == "my work" and deleted.exists()
    assert ox.load(tmp_path / "my course/models/while_with_if").parameters


def test_lab_listens_on_loopback_and_leaves_the_token_on(capsys, tmp_path, monkeypatch):
    flags = []
    application = types.SimpleNamespace(launch_instance=lambda argv: flags.extend(argv))
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", types.SimpleNamespace(LabApp=application))
    assert command(capsys, "lab", tmp_path, "--no-browser", "--debug")[0] == 0
    assert {"--ip=127.0.0.1", "--allow-root", "--no-browser", "--debug"} <= set(flags)
    assert "token" not in " ".join(flags).replace(str(tmp_path), "")
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", None)
    status, _, error = command(capsys, "lab", tmp_path)
    assert status == 1 and "pip install jupyterlab" in error


def test_doctor_fails_only_for_what_is_always_needed(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "onnx", None)
    status, out, _ = command(capsys, "doctor")
    assert status == 0 and "CuPy is not installed" in out and "opscope[onnx]" in out
    monkeypatch.setenv("OPSCOPE_LAYOUT", "crayon")
    status, out, _ = command(capsys, "doctor")
    assert status == 1 and "BROKEN  pictures" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["run", "nowhere.json"], "no file nowhere.json"),
        (["run", MODEL, "--place", "tpu"], "not a place"),
        (["run", MODEL, "--feed", "nowhere.npz"], "no file nowhere.npz"),
        (["run", MODEL, "--feed", "wrong.npz"], "The program takes x"),
        (["run", MODEL, "--feed", "pickled.npz"], "does not hold plain arrays"),
        (["run", MODEL, "--feed", "text"], "not an .npz file"),
        (["run", MODEL, "--feed", "wrong.npz", "-o", "wrong.npz"], "overwrite an input"),
        (["run", MODEL, "--feed", DATA / "formats/version_1.npz"], "a program, not its inputs"),
        (["run", "wrong.npz"], "not a program, but plain data"),
        (["run", "huge.opir"], "past the limit"),
        (["run", MODEL, "--max-trips", "1"], "max_trips"),
        (["run", MODEL, "--colour"], "unrecognized"),
        (["show", MODEL, "-o", "a.png"], "must end in .svg"),
        (["show", MODEL, "-o", "nowhere/a.svg"], "no folder nowhere"),
        (["init", "text"], "text is a file"),
        (["init", "text/course"], "text is a file"),
        (["init", ""], "name is empty"),
    ],
)
def test_a_mistake_gives_a_message_and_a_status(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    np.savez("wrong.npz", y=1)
    np.savez("pickled.npz", x=np.array([{}]))
    (tmp_path / "huge.opir").write_text("%x = data() : float32[100000, 100000] fetch(%x)")
    (tmp_path / "text").write_text("x = 1")
    status, _, error = command(capsys, *arguments)
    assert status in (1, 2) and message in error


def test_a_trace_on_sim_ends_with_its_simulated_time(capsys):
    flags = "--feed", MODEL / "run_1.npz", "--place", "sim", "--streams", 2
    status, out, _ = command(capsys, "trace", MODEL, *flags, "--hardware", "a100")
    program = ox.load(MODEL)
    with ox.Hardware.named("A100"):
        feeds = read_feeds(MODEL / "run_1.npz", program.feeds)
        trace = ox.Executor(program, "sim:0", streams=2).trace(feeds)
    assert status == 0 and trace.counts["event"] > 0
    assert out == f"{trace}\nSimulated time on A100: {duration(trace.simulated_seconds)}.\n"
    assert "time on the default hardware" in command(capsys, "trace", MODEL, *flags)[1]
    assert "Simulated" not in command(capsys, "trace", MODEL)[1]


def test_streams_and_hardware_change_no_result(capsys):
    plain = command(capsys, "run", MODEL, "--place", "sim")
    flags = "--streams", 3, "--hardware", "T4"
    assert plain[0] == 0 and command(capsys, "run", MODEL, "--place", "sim", *flags) == plain


def test_trace_writes_for_perfetto_but_never_over_its_model(capsys, tmp_path):
    file = tmp_path / "run.JSON"
    status, out, _ = command(capsys, "trace", MODEL, "--place", "sim", "--streams", 2, "-o", file)
    names = [
        x["args"]["name"]
        for x in json.loads(file.read_text())["traceEvents"]
        if x["name"] == "thread_name"
    ]
    assert status == 0 and f"Wrote {file}" in out and "sim:0 upload" in names
    model = shutil.copytree(MODEL, tmp_path / "model")
    assert "overwrite an input" in command(capsys, "trace", model, "-o", model / "model.json")[2]


@pytest.mark.parametrize("name", ["run", "trace"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--place", "sim", "--hardware", "V100"], "The presets are T4, A100, H100"),
        (["--hardware", "T4"], "Add --place sim:0"),
        (["--place", "sim", "--streams", "0"], "streams"),
    ],
)
def test_bad_streams_and_hardware_are_refused_before_any_work(capsys, name, flags, message):
    status, out, error = command(capsys, name, MODEL, *flags)
    assert (status, out) == (1, "") and message in error
