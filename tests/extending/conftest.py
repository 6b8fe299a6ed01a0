import pytest

from opscope.core.payloads import PAYLOADS
from opscope.executor.control_flow import INSTRUCTIONS
from opscope.ir.opdef import OPS


@pytest.fixture(scope="module")
def tables():
    """What a module adds to opscope's tables is taken out again afterwards."""
    before = [(table, dict(table)) for table in (OPS, INSTRUCTIONS, PAYLOADS)]
    yield
    for table, rows in before:
        table.clear()
        table.update(rows)
