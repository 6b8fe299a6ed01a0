"""Each control of the stepper, in JupyterLab and in the saved page."""

import re

import pytest

from tests.views import samples

pytestmark = pytest.mark.browser

TRACES = {
    "nested": samples.nested_trace,
    "training": samples.training_trace,
    "long": samples.long_trace,
    "large": samples.large_trace,
    "awkward": samples.awkward_trace,
    "model": samples.model_trace,
    "fused": samples.fused_trace,
}


@pytest.fixture(scope="module")
def traces():
    return {name: record() for name, record in TRACES.items()}


@pytest.fixture(scope="module")
def hosts(open_steppers, traces):
    return open_steppers(TRACES, traces, {"width": 1280, "height": 6400})


@pytest.fixture
def stepper(hosts):
    def find(name, step=0):
        root, _ = hosts[name]
        root.press("Escape")
        root.get_by_role("slider").fill(str(step))
        return root

    yield find
    for _, host in hosts.values():
        assert (host.our_errors, host.outside_requests) == ([], [])


@pytest.fixture
def arrives(expect):
    return lambda root, step: expect(root).to_have_attribute("data-step", str(step))


def click(root, name):
    root.get_by_role("button", name=name, exact=True).click()


def steps(trace, kind):
    return [event.step for event in trace.events if event.kind == kind]


def test_buttons_and_keys_step_both_ways(stepper, traces, arrives):
    root, last = stepper("nested"), len(traces["nested"].events) - 1
    clicks = [("Step forward", 1), ("Step forward", 2), ("Step back", 1), ("Last step", last)]
    for name, step in [*clicks, ("First step", 0)]:
        click(root, name)
        arrives(root, step)
    presses = [("ArrowLeft", 0), ("ArrowRight", 1), ("End", last), ("ArrowRight", last)]
    for target in (root, root.get_by_role("slider")):
        for key, step in [*presses, ("ArrowLeft", last - 1), ("Home", 0)]:
            target.press(key)
            arrives(root, step)


def test_play_stops_at_the_end(stepper, traces, arrives, expect):
    last = len(traces["nested"].events) - 1
    root = stepper("nested", last - 2)
    click(root, "Play")
    arrives(root, last)
    expect(root.get_by_role("button", name="Play")).to_be_visible()
    root.press("p")
    root.press("Space")
    expect(root.get_by_role("button", name="Play")).to_be_visible()
    expect(root).not_to_have_attribute("data-step", str(last))


def test_over_into_and_out_of_nested_loops(stepper, traces, arrives):
    outer, inner, *_ = steps(traces["nested"], "iteration")
    inner_exit, *_, outer_exit = steps(traces["nested"], "exit")
    root = stepper("nested")
    for key, step in [("i", outer), ("i", inner), ("u", inner_exit), ("u", outer_exit)]:
        root.press(key)
        arrives(root, step)
    for name, step in [
        ("Step over a block, backwards", outer - 1),
        ("Step over a block, forwards", outer_exit),
        ("Step into a block, backwards", outer_exit - 1),
        ("Step out of this block, backwards", outer - 1),
    ]:
        click(root, name)
        arrives(root, step)


def test_the_next_event_of_a_kind(stepper, traces, arrives):
    root, (first, second, *_) = stepper("nested"), steps(traces["nested"], "exit")
    root.get_by_label("Kind of event", exact=True).select_option("exit")
    click(root, "Event of this kind, forwards")
    arrives(root, first)
    for key, step in [("n", second), ("Shift+N", first), ("Shift+N", first)]:
        root.press(key)
        arrives(root, step)


def test_a_chosen_trip(stepper, traces, arrives, expect):
    root, starts = stepper("long"), steps(traces["long"], "iteration")
    chooser = root.get_by_label("Trip", exact=True)
    chooser.select_option(label="trip 2 to 49 (left out)")
    arrives(root, *steps(traces["long"], "elided"))
    chooser.select_option(label="trip 50")
    arrives(root, starts[-1])
    root.press("Shift+T")
    root.press("ArrowRight")
    arrives(root, starts[0] + 1)
    expect(chooser).to_have_value(str(starts[0]))


def test_the_filter_hides_kinds_and_panes(stepper, traces, arrives, expect):
    free = steps(traces["nested"], "free")[0]
    after = next(event.step for event in traces["nested"].events[free:] if event.kind != "free")
    root = stepper("nested", free - 1)
    root.get_by_text("Filter").click()
    boxes = [root.get_by_role("checkbox", name=name) for name in ("free", "scopes")]
    for box in boxes:
        box.uncheck()
    root.press("ArrowRight")
    arrives(root, after)
    expect(root.locator(".ox-scopes")).to_be_hidden()
    for box in boxes:
        box.check()
    root.press("ArrowLeft")
    arrives(root, after - 1)
    root.get_by_text("Keys").click()
    expect(root.get_by_text("play and pause")).to_be_visible()


def test_a_click_goes_to_an_op_or_asks_why(stepper, traces, arrives, expect):
    trace, root = traces["nested"], stepper("nested")
    first, second, *_ = (e.step for e in trace.events if e.kind == "kernel" and e.op.name == "tanh")
    node = root.locator(".node", has_text="tanh")
    for step in (first, second):
        node.locator("text").last.click()
        arrives(root, step)
    node.locator("[data-value='c']").dispatch_event("click")
    story = root.locator(".ox-why .ox-scroll > div")
    expect(story).to_have_text([line.strip() for line in trace.why("c").lines])
    click(root, f"Go to step {first}")
    arrives(root, first)
    click(root, "Close the inspector")
    root.page.keyboard.press("w")
    expect(story.first).to_be_visible()
    root.locator(".ox-sentence [data-value='b']").click()
    expect(story.first).to_have_text(trace.why("b").lines[0])


def test_awkward_names_are_literal_and_can_be_asked_about(stepper, traces, expect):
    root = stepper("awkward")
    root.press("End")
    names = root.locator(".ox-scopes .ox-name")
    expect(names).to_have_text([f"%{name}" for name in samples.NAMES])
    for link, name in zip(names.all(), samples.NAMES, strict=True):
        link.click()
        expect(root.locator(".ox-subject")).to_have_text(traces["awkward"].why(name).lines[0])
    read = "(links) => links.map((link) => link.dataset.value)"
    for form in ("text", "graph"):
        click(root, f"Show as {form}")
        assert set(root.locator(".ox-program .ox-value").evaluate_all(read)) == set(samples.NAMES)


def test_a_fused_kernel_lights_the_line_of_each_of_its_ops(stepper, traces, arrives, expect):
    first, second = (event.step for event in traces["fused"].events if event.kind == "kernel")
    root = stepper("fused", first)
    root.locator(".ox-line", has_text="np.tanh").locator(".ox-number").click()
    arrives(root, second)
    expect(root.locator(".ox-source .ox-heading")).to_have_text("Python: centred, block")
    expect(root.locator(".ox-here")).to_contain_text(["h.mean", "np.tanh"])
    expect(root.locator(".ox-here")).to_have_count(2)


def test_python_forward_eager_ops_and_backward_move_together(stepper, traces, arrives, expect):
    events = traces["training"].events
    eager = next(event for event in events if event.kind == "kernel" and event.op is None)
    root = stepper("training")
    heading = root.locator(".ox-program .ox-heading")
    expect(heading).to_have_text("forward (1 of 3)")
    click(root, "Another line of Python, forwards")
    arrives(root, eager.step)
    expect(root.locator(".ox-here")).to_contain_text("loss = (y * y).sum()  # </script>")
    expect(root.locator(".ox-current")).to_contain_text("multiply(%y, %y)")
    root.locator(".ox-line", has_text="backward").click()
    expect(root.locator(".ox-here")).to_contain_text("loss.backward()")
    root.press("i")
    expect(heading).to_have_text("backward (2 of 3)")
    expect(root.locator(".ox-variable", has_text="%middle_0")).to_contain_text("stack of 3")


def test_the_chart_shows_live_bytes_and_leads_to_the_peak(stepper, traces, expect):
    trace, root = traces["training"], stepper("training", 40)
    expect(root.locator(".ox-memory .ox-level")).to_have_text(
        f"{trace.events[40].live_bytes['cpu']} bytes live"
    )
    click(root, "Go to the peak on cpu")
    expect(root.locator(".ox-memory .ox-level")).to_have_text(f"{trace.peak_bytes} bytes live")
    root.locator(".ox-memory .ox-plot").click()
    assert abs(int(root.get_attribute("data-step")) - len(trace.events) / 2) <= 2


def test_zoom_fit_and_pan(stepper):
    root = stepper("long")
    pane = root.locator(".ox-program .ox-scroll")
    graph = pane.locator("> svg")
    width = graph.bounding_box()["width"]
    click(root, "Zoom in")
    assert graph.bounding_box()["width"] == pytest.approx(width * 1.25, abs=2)
    pane.evaluate("(pane) => pane.scrollTo(0, 0)")
    x, y = (pane.bounding_box()[side] + 200 for side in "xy")
    mouse = root.page.mouse
    mouse.move(x, y), mouse.down(), mouse.move(x - 60, y - 90, steps=3), mouse.up()
    assert pane.evaluate("(pane) => [pane.scrollLeft, pane.scrollTop]") == [60, 90]
    assert root.get_attribute("data-step") == "0"
    root.press("-")
    assert graph.bounding_box()["width"] == pytest.approx(width, abs=2)
    click(root, "Fit the whole graph")
    assert all(graph.bounding_box()[x] <= pane.bounding_box()[x] for x in ("width", "height"))


def test_a_large_program_is_searched_and_folded(stepper, traces, arrives, expect):
    root, keyboard = stepper("large"), stepper("large").page.keyboard
    root.press("/")
    keyboard.type("%v450")
    keyboard.press("Enter")
    expect(root.locator(".ox-tally")).to_have_text("2 of 2")
    expect(root.locator(".ox-found")).to_contain_text("%v451 = add")
    keyboard.press("Tab"), keyboard.press("Enter")
    arrives(root, traces["large"].why("v451").events[0].step)
    keyboard.press("Tab"), keyboard.press("Enter")
    expect(root.locator(".ox-subject")).to_contain_text("%v451")
    click(root, "Fold 1,200 times: add")
    texts = ["data()", "1,200 times: add", "%v451 = add", "fetch(%v1200)"]
    expect(root.locator(".ox-row:visible")).to_have_text([re.compile(re.escape(x)) for x in texts])
    click(root, "Show as folded")
    expect(root.locator(".node.ox-current")).to_contain_text("1,200 times: add")


def test_the_name_of_an_op_finds_those_ops_and_not_their_weights(stepper, traces, expect):
    root = stepper("model")
    program = traces["model"].program
    assert sum(op.name == "conv" for op in program.walk()) == 6
    assert any("conv" in name for name in program.parameters)
    root.get_by_label("Find an op or a value").fill("conv")
    expect(root.locator(".ox-tally")).to_have_text("1 of 6")


def test_a_block_folds_in_the_text_and_tells_its_trip(stepper, traces, expect):
    root = stepper("nested", steps(traces["nested"], "iteration")[2])
    click(root, "Show as text")
    expect(root.locator(".ox-current")).to_have_attribute("data-note", "trip 2")
    rows = root.locator(".ox-row:visible")
    before = rows.count()
    click(root, "Fold while: 4 ops inside")
    expect(rows).to_have_count(before - len(["tanh", "add", "less", "yield", "}"]))
    click(root, "Show as graph")


def test_the_time_table_leads_to_the_slowest_op(stepper, traces, arrives, expect):
    """The notebook made its own trace, with other times, so the page is checked against itself."""
    root, events = stepper("model"), traces["model"].events
    click(root, "Go to the slowest op")
    lit = root.locator(".ox-cost.ox-now")
    slowest = int(root.get_attribute("data-step"))
    expect(lit).to_have_attribute("title", f"Go to step {slowest}")
    expect(root.locator(".ox-cost-title:nth-of-type(2) + .ox-cost")).to_have_class(
        re.compile("now")
    )
    assert events[slowest].kind in ("kernel", "transform")
    root.locator(".ox-cost", has_text="max_pool %").click()
    arrives(root, next(e.step for e in events if e.kind == "kernel" and e.op.name == "max_pool"))
    root.press("s")
    arrives(root, slowest)
    root.press("Escape")
    expect(root.locator(".ox-scope").first).to_be_visible()


@pytest.mark.parametrize("name", ["model", "training"])
def test_the_memory_table_adds_up_to_the_peak(stepper, traces, arrives, expect, name):
    root, trace = stepper(name), traces[name]
    root.press("m")
    arrives(root, trace.peak_step)
    expect(root.locator(".ox-cost-title")).to_contain_text(f"now: {trace.peak_bytes:,} bytes")
    sizes = [int(re.sub(r"\D", "", x)) for x in root.locator(".ox-amount").all_text_contents()]
    assert sum(sizes) == trace.peak_bytes


def test_the_memory_table_gives_its_rule_and_what_is_not_counted(stepper, traces, expect):
    root, apart = stepper("model"), traces["model"].uncounted_bytes
    root.press("m")
    for what in ("weights", "copies made from weights"):
        expect(root.locator(".ox-costs")).to_contain_text(f"{apart[what]:,} bytes of {what}")
    expect(root.locator(".ox-costs")).to_contain_text("until its memory is really gone")


def test_the_table_of_copies_leads_to_the_largest(stepper, traces, arrives, expect):
    root = stepper("model")
    copies = [event for event in traces["model"].events if event.kind == "transform"]
    root.press("c")
    assert traces["model"].events[int(root.get_attribute("data-step"))].nbytes == max(
        event.nbytes for event in copies
    )
    total = sum(event.nbytes for event in copies)
    expect(root.locator(".ox-cost-title").first).to_contain_text(f"{total:,} bytes in all")
    root = stepper("nested", 3)
    root.press("c")
    arrives(root, 3)
    expect(root.locator(".ox-costs")).to_have_text("Nothing was copied.")


def test_a_weight_s_copy_lights_the_op_that_reads_it(stepper, traces, expect):
    root = stepper("model", steps(traces["model"], "reuse")[0])
    expect(root.locator(".node.ox-current")).to_contain_text("with weight float32[4, 3, 7, 7]")
    expect(root.locator(".ox-origin")).to_contain_text("pd_op.conv2d")


def test_why_answers_for_a_found_op_that_makes_no_value(stepper, expect):
    root = stepper("nested")
    root.get_by_role("searchbox").fill("fetch")
    click(root, "Show the value that was found")
    expect(root.locator(".ox-why .ox-scroll")).to_have_text("It makes no value.")
