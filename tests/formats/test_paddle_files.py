"""Paddle files as users have them: renamed, damaged, incomplete, or beyond what is supported."""

import itertools
import json
import random
import shutil
import sys

import numpy as np
import pytest

import opscope as ox
from opscope.core.errors import FileMissingError, LoadError, UnsupportedError
from opscope.ir.verifier import MAX_DEPTH
from tests.corpus import DATA

MLP = DATA / "paddle_corpus/mlp"


@pytest.fixture
def model(tmp_path):
    shutil.copyfile(MLP / "model.pdiparams", tmp_path / "model.pdiparams")
    return shutil.copyfile(MLP / "model.json", tmp_path / "model.json")


def top_ops(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def op(name, /, inputs=(), results=(), regions=(), element="f32", shape=(), **attributes):
    declared = {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, shape, "NCHW", [], 0]}
    kinds = {"dtype": "1.a_dtype"}
    return {
        "#": name,
        "I": [{"%": number} for number in inputs],
        "O": [{"%": number, "TT": declared} for number in results],
        "A": [
            {"N": key, "AT": {"#": kinds.get(key, "0.a_str"), "D": setting}}
            for key, setting in attributes.items()
        ],
        "regions": regions,
    }


def region(ops, arguments=()):
    return {"blocks": [{"args": [{"#": number} for number in arguments], "ops": ops}]}


def data(number, name, **declared):
    return op("1.data", [], [number], name=name, **declared)


def fetch(number, col=0):
    return op("1.fetch", [number], [10**6 + col], name="out", col=col)


def saved(tmp_path, ops):
    file = tmp_path / "made.json"
    document = {"base_code": {"magic": "pir"}, "program": {"regions": [region(ops)]}}
    file.write_text(json.dumps(document))
    return file


def test_byte_order_mark_and_crlf(model):
    text = json.dumps(json.loads(model.read_text()), indent=1).replace("\n", "\r\n")
    model.write_bytes(text.encode("utf-8-sig"))
    assert str(ox.load(model)) == str(ox.load(MLP))


@pytest.mark.parametrize("weights", ["MODEL.PDIPARAMS", "MODEL.pdiparams"])
def test_upper_case_names(model, weights):
    model.with_suffix(".pdiparams").rename(model.with_name(weights))
    program = ox.load(model.rename(model.with_name("MODEL.JSON")))
    np.testing.assert_equal(program.parameters, ox.load(MLP).parameters)


def test_missing_weights(model):
    model.with_suffix(".pdiparams").unlink()
    with pytest.raises(FileMissingError, match="model.pdiparams"):
        ox.load(model)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda weights: b"", "cut off"),
        (lambda weights: weights[:10], "cut off"),
        (lambda weights: weights[:-1], "cut off"),
        (lambda weights: weights + b"\0", "bytes more"),
        (lambda weights: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda weights: b"\x80\x04" + weights, "no Paddle weights"),
        (lambda weights: (MLP.parent / "lenet/model.pdiparams").read_bytes(), "does not match"),
    ],
)
def test_damaged_weights(model, damage, cause):
    file = model.with_suffix(".pdiparams")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(LoadError, match=cause):
        ox.load(model)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ((MLP / "model.json").read_bytes()[:500], "cut off"),
        (b"\xff\x00\xfe\x80\x81", "not JSON"),
        (b'{"cells": []}', "not a Paddle program"),
        (b"[1, 2]", "not a Paddle program"),
        (b"[" * 200_000, "nests too deeply"),
        (b'{"base_code": {"magic": "pir"}, "program": {"regions": [{}]}}', "'blocks' is missing"),
    ],
    ids=range(6),
)
def test_files_that_are_no_program(model, content, cause):
    model.write_bytes(content)
    with pytest.raises(LoadError, match=cause):
        ox.load(model)


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    ops = [
        data(1, "x", element="f8e4m3fn"),
        op("1.if", [1], [], [region([op("1.fft_c2c", [1], [2])]), region([])]),
        op("1.nms", [1], [3]),
        op("1.pool2d", [1, 1], [4], pooling_type="lp"),
        op("1.relu", [1], [5], threshold=3),
    ]
    with pytest.raises(UnsupportedError) as caught:
        ox.load(saved(tmp_path, ops))
    for part in ("f8e4m3fn", "pd_op.fft_c2c", "pd_op.nms", "pooling_type='lp'", "threshold"):
        assert part in str(caught.value)


def test_huge_tensors(tmp_path, model):
    with pytest.raises(LoadError, match="limit"):
        ox.load(saved(tmp_path, [data(1, "x", shape=[10**9, 10**9]), fetch(1)]))
    document = json.loads(model.read_text())
    top_ops(document)[0]["O"]["TT"]["D"][1] = [10**15]
    model.write_text(json.dumps(document))
    with pytest.raises(LoadError, match="does not match"):
        ox.load(model)


def nested_ifs(depth):
    ops = [op("1.tanh", [2], [3]), op("2.yield", [3])]
    for result in range(4, 4 + depth):
        branches = [region(ops), region([op("2.yield", [2])])]
        ops = [op("1.if", [1], [result], branches), op("2.yield", [result])]
    return [data(1, "c", element="bool"), data(2, "x"), ops[0], fetch(3 + depth)]


def test_nesting_limit(tmp_path):
    program = ox.load(saved(tmp_path, nested_ifs(MAX_DEPTH)))
    assert sum(each.name == "if" for each in program.walk()) == MAX_DEPTH
    with pytest.raises(LoadError, match="nest"):
        ox.load(saved(tmp_path, nested_ifs(MAX_DEPTH + 1)))


def test_outputs_go_by_col_and_numbers_avoid_feed_names(tmp_path):
    ops = [data(1, "x"), op("1.tanh", [1], [2]), data(3, "1"), fetch(2, col=1), fetch(3, col=0)]
    assert str(ox.load(saved(tmp_path, ops))).endswith("fetch(%1, %2)")


def test_an_array_takes_the_dtype_of_its_first_write(tmp_path):
    body = [op("1.array_length", [3], [5]), op("1.array_write_", [3, 2, 5], [6])]
    body += [op("1.logical_not", [1], [7]), op("2.yield", [7])]
    ops = [
        data(1, "c", element="bool"),
        data(2, "x", element="i64"),
        op("1.create_array", [], [3], dtype="Undefined(ALL_DTYPE)"),
        op("1.while", [1], [], [region(body)]),
        op("1.array_to_tensor", [3], [8, 9], axis=0, use_stack=True),
        fetch(8),
    ]
    executor = ox.Executor(ox.load(saved(tmp_path, ops)))
    (result,) = executor.run({"c": np.array(True), "x": np.array(2**53 + 1)})
    assert result.tolist() == [2**53 + 1]


def places(item):
    """Yield every container of a JSON document, with each of its keys."""
    if isinstance(item, dict | list):
        for key in list(item) if isinstance(item, dict) else range(len(item)):
            yield item, key
            yield from places(item[key])


@pytest.mark.parametrize("name", ["list_append", "setitem_in_if", "cnn_nhwc", "indexing"])
def test_any_damage_gives_a_load_error_or_a_program(tmp_path, name):
    folder = DATA / "paddle_corpus" / name
    for weights in folder.glob("*.pdiparams"):
        shutil.copyfile(weights, tmp_path / weights.name)
    document = json.loads((folder / "model.json").read_text())
    junk = itertools.cycle([None, -1, 0, 3, 10**30, "x", [], {}, [None], 0.5, True])
    refused = 0
    for container, key in random.Random(0).sample(list(places(document)), 150):
        original, container[key] = container[key], next(junk)
        (tmp_path / "model.json").write_text(json.dumps(document))
        container[key] = original
        try:
            text = str(ox.load(tmp_path / "model.json"))
        except LoadError:
            refused += 1
        else:
            assert str(ox.parse(text)) == text
    assert 30 < refused < 150


def test_a_dtype_that_is_missing_here_is_no_damage(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(UnsupportedError, match="cannot be read here: bfloat16 needs"):
        ox.load(DATA / "paddle_cases/cast")
