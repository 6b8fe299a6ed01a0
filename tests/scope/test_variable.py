import numpy as np
import pytest

from opscope.scope import DenseTensor, TensorArray, Variable, VariableRefArray

KINDS = [DenseTensor, TensorArray, VariableRefArray]


def holding(payload):
    variable = Variable()
    variable.set(payload)
    return variable


@pytest.mark.parametrize("kind", KINDS)
def test_a_variable_keeps_its_kind_until_it_is_cleared(kind):
    variable = Variable()
    assert not variable.is_initialized and not variable.is_type(kind)
    with pytest.raises(LookupError, match="empty"):
        variable.get(kind)
    payload = variable.get_mutable(kind)
    assert variable.is_initialized and variable.is_type(kind)
    for other in set(KINDS) - {kind}:
        for call in (variable.get, variable.get_mutable):
            with pytest.raises(
                ValueError, match=f"holds a {kind.__name__}, not a {other.__name__}"
            ):
                call(other)
    assert variable.get(kind) is payload
    variable.clear()
    variable.get_mutable(other)
    assert variable.is_type(other)


def test_a_tensor_without_a_buffer_has_no_place_and_nothing_to_share():
    variable = Variable()
    variable.get_mutable(DenseTensor)
    with pytest.raises(RuntimeError, match="no place"):
        _ = variable.place
    with pytest.raises(RuntimeError, match="no data to share"):
        Variable().share_data_with(variable)


def test_shared_data_is_written_both_ways_and_released_apart():
    source, twin = holding(np.zeros((2, 2))), Variable()
    twin.share_data_with(source)
    source.get()[0, 0], twin.get()[1, 1] = 1, 2
    assert source.get().tolist() == twin.get().tolist() == [[1, 0], [0, 2]]
    assert twin.get() is not source.get()
    source.release()
    assert not source.has_buffer and source.get().shape == (2, 2)
    assert twin.get().sum() == 3


def test_a_reference_array_owns_nothing():
    member = holding([1.0])
    references = holding(VariableRefArray([member]))
    references.release()
    assert references.get() == [member] and member.has_buffer


def test_tensor_arrays_share_their_elements_and_never_change():
    a, b, c = np.zeros((3, 2))
    one = TensorArray().appended(a)
    left, right = one.appended(b), one.appended(c)
    assert (len(one), left[1] is b, right[1] is c, left[0] is right[0]) == (1, True, True, True)
    assert left.written(0, c)[0] is c and left[0] is a
    with pytest.raises(IndexError):
        one[1]
    with pytest.raises(IndexError):
        one.written(2, b)


@pytest.mark.parametrize("payload", ["text", None, [[1], [2, 3]]])
def test_only_numbers_can_be_held(payload):
    variable = holding([1.0])
    with pytest.raises((TypeError, ValueError), match="variable"):
        variable.set(payload)
    assert variable.get().tolist() == [1]
