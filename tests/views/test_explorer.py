"""The scope explorer, in Python. test_browser.py types into it."""

import pytest

import opscope as ox
from opscope.views import ScopeExplorer
from tests.views.samples import NAMES, shown_text


@pytest.fixture
def root():
    scope = ox.Scope()
    scope.var("w").set([1.0, 2.0])
    scope.new_scope("kid").new_scope("inner").var("x")
    scope.new_scope("kid").var("hidden")
    return scope


def path(explorer):
    return [(event.kind, event.facts["scope"]) for event in explorer.events]


def test_a_lookup_climbs_and_takes_each_lock(root):
    explorer = ScopeExplorer(root, "w")
    scopes = ["inner", "kid", "root"]
    assert path(explorer) == [(kind, scope) for scope in scopes for kind in ("lock", "lookup")]
    assert "finds it in scope root: it holds float64[2]" in shown_text(explorer)
    assert "variables: w 5 lock Took the read lock" in shown_text(explorer)
    explorer.method = "find_var_lock_free"
    assert path(explorer)[:2] == [("lookup", "inner"), ("lock", "kid")]
    explorer.method = "find_local_var"
    assert path(explorer) == [("lock", "inner"), ("lookup", "inner")]


def test_a_lookup_never_goes_sideways(root):
    explorer = ScopeExplorer(root, "hidden")
    assert "gives None" in repr(explorer)
    explorer.start = "kid (2)"
    assert "finds it in scope kid: it is empty" in repr(explorer)


def test_a_temporary_scope_can_be_the_start(root):
    assert path(ScopeExplorer(root.new_tmp_scope(), "w"))[0] == ("lock", "temporary")


@pytest.mark.parametrize("name", NAMES)
def test_awkward_names_stay_text(name):
    scope = ox.Scope(name)
    scope.var(name)
    assert f"Found {name} in scope {name}." in shown_text(ScopeExplorer(scope, name))


def test_mistakes_are_named(root):
    with pytest.raises(ox.OpscopeError, match="needs a scope"):
        ScopeExplorer(root.snapshot())
    with pytest.raises(ox.OpscopeError, match="start is one of root, kid"):
        ScopeExplorer(root, start="nowhere")
