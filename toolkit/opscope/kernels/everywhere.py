"""Put a kernel in the place of an op's plain one."""

from collections.abc import Callable

from opscope.dispatch.registry import AnyKernel, kernel_op


def on_every_backend(name: str) -> Callable[[AnyKernel], AnyKernel]:
    """The kernel gets every attribute by keyword, those at their defaults too."""
    definition = kernel_op(name)

    def register(kernel: AnyKernel) -> AnyKernel:
        plain = [key for key, each in definition.kernels.items() if each is definition.kernel]
        definition.kernels.update(dict.fromkeys(plain, kernel))
        return kernel

    return register
