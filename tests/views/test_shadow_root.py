"""The widgets inside a shadow root. To the page around it, the whole widget is one element."""

import pytest

import opscope as ox
from opscope.views import ScopeExplorer, Stepper
from tests.views import samples

pytestmark = pytest.mark.browser

# A notebook has shortcuts of one letter, which it ignores while a text box has the focus.
ADD_SHORTCUTS = """() => document.addEventListener("keydown", (press) => {
    if (press.ctrlKey && press.key === "s") window.saved = true;
    if (!press.target.matches("input")) press.preventDefault();
})"""


@pytest.fixture
def stepper(open_in_shadow):
    return open_in_shadow(Stepper(samples.nested_trace()))


def test_the_find_box_takes_typing_after_a_click(stepper, expect):
    stepper.get_by_role("searchbox").click()
    stepper.page.keyboard.type("tanh")
    assert stepper.get_by_role("searchbox").input_value() == "tanh"
    expect(stepper.locator(".ox-found")).to_contain_text("tanh")
    assert stepper.get_attribute("data-step") == "0"  # T and N are keys of the stepper too


@pytest.mark.parametrize("name", ["Kind of event", "Trip", "Step", "Step forward"])
def test_a_control_keeps_the_focus_after_a_click(stepper, name):
    control = stepper.get_by_label(name, exact=True)
    control.click()
    assert control.evaluate("(control) => control.matches(':focus')")


def test_the_keys_go_on_working_when_the_focused_control_is_drawn_anew(stepper):
    stepper.press("m")
    peak = int(stepper.get_attribute("data-step"))
    stepper.get_by_label("Go to the peak of memory").focus()
    for _ in range(2):
        stepper.page.keyboard.press("ArrowRight")
    assert stepper.get_attribute("data-step") == str(peak + 2)


def test_a_step_that_python_sets_leaves_the_focus_outside(stepper):
    stepper.get_by_role("searchbox").click()
    outside = stepper.page.locator("#outside")
    outside.focus()
    stepper.page.evaluate("model.set('step', 3)")
    assert stepper.get_attribute("data-step") == "3"
    assert outside.evaluate("(box) => box.matches(':focus')")


def test_the_page_s_shortcuts_leave_the_find_box_alone(stepper):
    stepper.page.evaluate(ADD_SHORTCUTS)
    stepper.press("/")
    stepper.page.keyboard.type("expo")
    stepper.page.keyboard.press("Backspace")
    assert stepper.get_by_role("searchbox").input_value() == "exp"
    stepper.page.keyboard.press("Control+s")
    assert stepper.page.evaluate("window.saved")


def test_the_page_s_shortcuts_leave_the_explorer_s_controls_alone(open_in_shadow):
    explorer = open_in_shadow(ScopeExplorer(ox.Scope()))
    page = explorer.page
    page.evaluate(ADD_SHORTCUTS)
    explorer.get_by_label("Name").click()
    page.keyboard.type("bias")
    explorer.get_by_label("Method").press("ArrowDown")
    assert page.evaluate("['name', 'method'].map(model.get)") == ["bias", "find_var_lock_free"]
