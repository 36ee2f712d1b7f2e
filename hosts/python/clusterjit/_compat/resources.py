"""ONNX Runtime's shared allocators, thread pools and devices, which programs set up in passing.

None has an effect: each session manages its memory, and threads are shared without being asked.
"""

import enum


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtMemoryInfo:
    def __init__(self, name: str, allocator_type: int, device_id: int, mem_type: int) -> None:
        self.name = name
        self.allocator_type = allocator_type
        self.device_id = device_id
        self.mem_type = mem_type


class OrtArenaCfg:
    def __init__(self, *settings: object) -> None:
        """Takes four numbers or a dict, and ignores them."""


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """Does nothing."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Does nothing."""


def get_ep_devices() -> list[object]:
    """There are no providers to choose among."""
    return []
