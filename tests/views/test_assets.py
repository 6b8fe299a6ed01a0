"""Joining the scripts into one module."""

from graphlib import CycleError

import pytest

from opscope.views import assets

RUN = """async (source) => {
    const file = new Blob([source], { type: "text/javascript" });
    return (await import(URL.createObjectURL(file))).default;
}"""


@pytest.fixture
def joined(tmp_path, monkeypatch):
    """Return a function that writes some scripts, and joins them starting from `main`."""
    monkeypatch.setattr(assets, "_FOLDER", tmp_path)

    def join(**scripts):
        for name, source in scripts.items():
            (tmp_path / f"{name}.js").write_text(source)
        return assets.module("main.js")

    return join


@pytest.mark.browser
def test_each_script_runs_once_after_those_it_needs_in_a_scope_of_its_own(joined, chromium):
    source = joined(
        main='import {\n  left,\n} from "./left.js";\n'
        'import { right } from "./right.js";\n'
        "export const seen = [left, right, typeof own, typeof next];",
        left='import { next } from "./counter.js";\n'
        'const own = "a";\n'
        "export const left = own + next();",
        right='import { next, Box } from "./counter.js";\n'
        "const own = Box.name;\n"
        "export const right = own + next(); // and no end of line",
        counter="let own = 0;\nexport function next() { return ++own; }\nexport class Box {}",
        unused="throw new Error();",
    )
    (seen,) = chromium.new_page().evaluate(RUN, source).values()
    assert seen in (
        ["a1", "Box2", "undefined", "undefined"],
        ["a2", "Box1", "undefined", "undefined"],
    )


@pytest.mark.parametrize(
    "line",
    [
        'import a from "./other.js";',
        'import * as other from "./other.js";',
        'import { a as b } from "./other.js";',
        'import { a } from "a-package";',
        'import "./other.js";',
        'export { a } from "./other.js";',
        "export default 1;",
        "export let a = 1;",
    ],
)
def test_a_form_that_cannot_be_joined_is_refused(joined, line):
    with pytest.raises(SyntaxError) as refusal:
        joined(main=line, other="export const a = 1;")
    assert f"main.js has `{line}`" in str(refusal.value)


def test_scripts_that_need_each_other_are_refused(joined):
    with pytest.raises(CycleError, match="other.js"):
        joined(main='import { a } from "./other.js";', other='import { b } from "./main.js";')
