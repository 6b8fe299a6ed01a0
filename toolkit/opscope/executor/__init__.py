"""Running programs: value tables, instructions, control flow, collection and schedules."""

from opscope.executor.collection import last_users
from opscope.executor.executor import Executor
from opscope.executor.value_info import ValueExecutionInfo

__all__ = ["Executor", "ValueExecutionInfo", "last_users"]
