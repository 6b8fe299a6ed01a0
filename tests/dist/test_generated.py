import pytest

from tests.dist.generated import check_call, check_function, check_layers
from tests.dist.meshes import IS_MPI

STRIDE = 3 if IS_MPI else 1
"""Under MPI each process does all of the capturing and lowering, so there are fewer seeds."""

LAYERS = [0, 1, 9, 11, 12, 16, 17, 24, 25, 36, 38, 40, 48, 64, 68, 78, 88, 96, 102, 109, 134]
"""Between them these seeds draw every layer, and every mesh in every mode."""


@pytest.mark.parametrize("seed", LAYERS[::STRIDE])
def test_layers_give_one_devices_values_and_gradients(seed):
    check_layers(seed)


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 7][::STRIDE])
def test_control_flow_gives_one_devices_values_and_gradients(seed):
    check_function(seed)


@pytest.mark.parametrize("seed", range(0, 700, 11 * STRIDE))
def test_a_numpy_call_gives_one_devices_result(seed):
    check_call(seed)
