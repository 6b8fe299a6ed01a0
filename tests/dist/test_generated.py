import pytest

from tests.dist.generated import check_call, check_function, check_layers


@pytest.mark.parametrize("seed", range(40))
def test_layers_give_one_devices_values_and_gradients(seed):
    check_layers(seed)


@pytest.mark.parametrize("seed", range(8))
def test_control_flow_gives_one_devices_values_and_gradients(seed):
    check_function(seed)


@pytest.mark.parametrize("seed", range(0, 700, 11))
def test_a_numpy_call_gives_one_devices_result(seed):
    check_call(seed)
