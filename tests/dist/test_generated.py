import pytest

from tests.dist.generated import check_call, check_function, check_layers
from tests.dist.meshes import IS_MPI

STRIDE = 5 if IS_MPI else 1
"""Under MPI each process does all of the capturing and lowering, so there are fewer seeds."""


@pytest.mark.parametrize("seed", range(0, 40, STRIDE))
def test_layers_give_one_devices_values_and_gradients(seed):
    check_layers(seed)


@pytest.mark.parametrize("seed", range(0, 8, STRIDE))
def test_control_flow_gives_one_devices_values_and_gradients(seed):
    check_function(seed)


@pytest.mark.parametrize("seed", range(0, 700, 11 * STRIDE))
def test_a_numpy_call_gives_one_devices_result(seed):
    check_call(seed)
