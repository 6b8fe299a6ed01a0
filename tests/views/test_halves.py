"""Forward beside backward, and the scope pool."""

from xml.etree import ElementTree

import opscope as ox
from tests.views import samples
from tests.views.samples import SVG, shown_text


def test_each_shared_name_is_wired_to_both_halves():
    function, feeds = samples.trainable()
    pair = function.halves(**feeds)
    [svg] = samples.images(pair._repr_mimebundle_()["text/html"])
    picture = ElementTree.fromstring(svg)
    assert {*pair.kept, *pair.no_need_buffers} <= set(samples.lines(picture))
    dashed = ["stroke-dasharray" in wire.attrib for wire in picture.iter(f"{SVG}path")]
    assert dashed.count(False) == 2 * len(pair.kept) > 0
    assert dashed.count(True) == 2 * len(pair.no_need_buffers) > 0


def test_the_pool_shows_what_each_scope_holds_between_the_halves():
    function, feeds = samples.trainable()
    [waiting] = function(**feeds)
    function(**feeds)[0].sum().backward()
    first, second = shown_text(function.pool).split("scope call 2")
    assert "2 scopes, 1 in use" in first and "holds nothing" in second
    data, shapes = first.split("keeps only the shape of")
    assert "middle_0 stack of 3" in data and "x float32" in shapes
    waiting.sum().backward()
    assert shown_text(function.pool).count("holds nothing") == 2


def test_long_halves_keep_the_lines_at_which_they_meet():
    function = ox.to_static(samples.chain(300))
    shown = shown_text(function.halves(ox.tensor([1.0, 2.0], "float32", requires_grad=True)))
    assert '... 300 lines ... shadow_output(%v300, name="output_0")' in shown
