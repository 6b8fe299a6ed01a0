"""Running programs: value tables, instructions, control flow, collection and schedules."""

from opscope.executor.garbage_collection import last_users

__all__ = ["last_users"]
