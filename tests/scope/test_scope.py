import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import opscope as ox
from opscope.scope.locks import ReadWriteLock


@pytest.fixture
def chain():
    root = ox.Scope("root")
    middle = root.new_scope("middle")
    return root, middle, middle.new_scope("leaf")


def locks(call):
    with ox.collect() as events:
        call()
    return [
        tuple(e.facts[k] for k in ("scope", "table", "mode")) for e in events if e.kind == "lock"
    ]


def test_var_is_idempotent_and_shadows(chain):
    root, middle, leaf = chain
    outer = root.var("x")
    assert root.var("x") is outer is leaf.find_var("x")
    assert leaf.find_local_var("x") is None
    inner = middle.var("x")
    assert inner is not outer and leaf.find_var("x") is inner and root.find_var("x") is outer


def test_a_parent_never_sees_a_kid_s_variables(chain):
    root, _, leaf = chain
    leaf.var("x")
    assert root.find_var("x") is None
    with pytest.raises(LookupError, match="No variable 'x'"):
        root.get_var("x")


def test_which_locks_each_call_takes(chain):
    root, middle, leaf = chain
    root.var("far"), leaf.var("near")
    reads = [(name, "vars", "read") for name in ("leaf", "middle", "root")]
    assert locks(lambda: leaf.find_var("far")) == reads
    assert locks(lambda: leaf.find_var_lock_free("far")) == reads[1:]
    assert locks(lambda: leaf.find_var_lock_free("near")) == []
    assert locks(lambda: leaf.find_local_var("far")) == reads[:1]
    assert locks(lambda: leaf.var("new")) == [("leaf", "vars", "write")]
    assert locks(lambda: leaf.var_lock_free("newer")) == []
    assert locks(leaf.new_scope) == [("leaf", "kids", "write")]
    assert locks(leaf.new_tmp_scope) == []
    assert leaf.find_var_lock_free("far") is root.var("far")


def test_a_temporary_scope_sees_its_ancestors_and_survives_drop_kids(chain):
    root, middle, leaf = chain
    x, gone, temporary = root.var("x"), leaf.var("y"), root.new_tmp_scope()
    gone.set([1.0])
    mine = temporary.var("z")
    root.drop_kids()
    assert root.kids == () and root.find_var("x") is x
    assert (temporary.find_var("x"), temporary.find_var("z")) == (x, mine)
    assert leaf.find_var("x") is None and not gone.has_buffer


def test_only_a_direct_kid_can_be_deleted(chain):
    root, middle, leaf = chain
    for stranger in (leaf, root.new_tmp_scope()):
        with pytest.raises(LookupError, match="not a direct kid"):
            root.delete_scope(stranger)
    root.delete_scope(middle)
    assert root.kids == middle.kids == ()


def test_rename_keeps_the_variable_and_a_failed_one_changes_nothing(chain):
    root, middle, _ = chain
    a, b = middle.var("a"), middle.var("b")
    root.var("outer")
    for old, new in [("a", "b"), ("a", "a"), ("missing", "c"), ("outer", "c")]:
        with pytest.raises(ox.OpscopeError):
            middle.rename(old, new)
    assert middle.local_vars() == {"a": a, "b": b}
    assert middle.rename("a", "c") == "c"
    assert (middle.find_var("c"), middle.find_var("a")) == (a, None)
    assert middle.find_var(middle.rename("b")) is b


def test_generated_names_never_repeat_after_an_erasure():
    scope = ox.Scope()
    scope.var("root.var_2")
    first, _ = scope.new_var()
    second, kept = scope.new_var()
    scope.erase_vars([first, "unknown"])
    third, new = scope.new_var()
    assert len({first, second, third, "root.var_2"}) == 4 and new is not kept


def test_threads_agree_on_one_variable_for_each_name(chain):
    root, _, leaf = chain

    def work(_):
        return [(root.var(str(i)), leaf.find_var(str(i))) for i in range(300)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert all(result == [(root.var(str(i)),) * 2 for i in range(300)] for result in results)


def test_readers_share_a_lock_and_a_writer_waits_for_them():
    lock, order, started = ReadWriteLock("scope", "vars"), [], threading.Event()

    def write():
        started.set()
        with lock.writing():
            order.append("write")

    writer = threading.Thread(target=write)
    with lock.reading(), lock.reading():
        writer.start()
        started.wait()
        writer.join(0.05)
        order.append("read")
    writer.join()
    assert order == ["read", "write"]


def test_the_text_form_shows_types_places_and_sharing(chain):
    root, middle, _ = chain
    root.var("w").set(ox.tensor([1, 2], place="sim:0"))
    middle.var("v").share_data_with(root.var("w"))
    middle.var("nothing")
    assert str(root).splitlines() == [
        "scope root",
        "  w: int64[2] on sim:0 (simulated)  [1, 2]  (shares a buffer with v)",
        "  scope middle",
        "    v: int64[2] on sim:0 (simulated)  [1, 2]  (shares a buffer with w)",
        "    empty: nothing",
        "    scope leaf",
    ]
