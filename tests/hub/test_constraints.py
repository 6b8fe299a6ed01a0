"""The pins of a term agree with what pyproject.toml asks for."""

import re
import tomllib
from importlib.metadata import distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.hub.machine import ROOT, documented

LINES = (ROOT / "deploy/constraints.txt").read_text("utf-8").splitlines()
PINS = {canonicalize_name(line.partition("==")[0]): line.partition("==")[2] for line in LINES}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = [PROJECT["optional-dependencies"][extra] for extra in ("lab", "teach", "hub")]
ASKED = [Requirement(line) for lines in [PROJECT["dependencies"], *EXTRAS] for line in lines]


def test_a_pin_is_a_name_and_a_version():
    assert [line for line in LINES if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []


def test_each_requirement_has_a_pin_that_meets_it():
    pinned = {each: PINS.get(canonicalize_name(each.name)) for each in ASKED}
    assert [each for each, pin in pinned.items() if not pin or pin not in each.specifier] == []


def test_make_installs_what_the_docs_install():
    _, *commands = documented("npm install").splitlines()
    makefile = (ROOT / "Makefile").read_text("utf-8")
    for command in commands:
        assert command.partition(" install ")[2].replace("/opt/opscope", "$(HUB)") in makefile


def test_the_hub_runs_on_exactly_the_pins(asked_for):
    """Follow the requirements of what is installed, so a missing or a needless pin shows."""
    installed, seen, waiting = {}, set(), list(ASKED)
    while waiting:
        if (requirement := waiting.pop()) in seen:
            continue
        seen.add(requirement)
        package = distribution(requirement.name)
        installed[canonicalize_name(requirement.name)] = package.version
        extras = [{"extra": extra} for extra in ["", *requirement.extras]]
        for each in map(Requirement, package.requires or []):
            if not each.marker or any(map(each.marker.evaluate, extras)):
                waiting.append(each)
    installed.pop("setuptools", None)  # it comes with the environment, so pip freeze leaves it out
    assert installed == PINS
