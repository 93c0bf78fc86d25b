"""Accelerators that XLA can compile for on a machine that has none."""

import dataclasses
import math
from collections.abc import Callable
from importlib import metadata
from typing import Any

from jax.experimental import topologies

from fsl_jax.errors import UserError, needs_extra

GPUS_A_HOST = 8
H100_MEMORY, H100_BANDWIDTH = 84_942_979_072, 3_352_320_000_000
# XLA's `GpuTargetConfigProto` for the SXM card.
H100_DESCRIPTION = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: {cudnn[0]} minor: {cudnn[1]} patch: {cudnn[2]} }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: {memory} memory_bandwidth: {bandwidth}
  device_interconnect_info {{ active_links: 18 }}
  driver_version: "{cuda}" runtime_version: "{cuda}" compile_time_toolkit_version: "{cuda}"
  dnn_version: "{cudnn[0]}.{cudnn[1]}.{cudnn[2]}" cub_version: "2.8.2"
}}
"""


@dataclasses.dataclass(frozen=True)
class Rates:
    """What a device is assumed to hold, and to sustain each second."""

    memory: float
    flops: float
    bandwidth: float
    link_bandwidth: float


@dataclasses.dataclass(frozen=True)
class Target:
    platform: str
    devices: Callable[[int], list[Any]]
    rates: Rates | None = None
    # They save most of the time, and change the kernels' own code but not which kernels there are.
    quick_options: dict[str, Any] = dataclasses.field(default_factory=dict)


def _h100s(count: int) -> list[Any]:
    with needs_extra("cuda", "Compiling for a GPU"):
        import jax_cuda12_plugin  # noqa: F401
    cuda, cudnn = (metadata.version(f"nvidia-{name}-cu12") for name in ("cuda-runtime", "cudnn"))
    description = H100_DESCRIPTION.format(
        cuda=cuda, cudnn=cudnn.split("."), memory=H100_MEMORY, bandwidth=H100_BANDWIDTH
    )
    # NVLink domains, hosts in each, and GPUs in each.
    shape = f"{math.ceil(count / GPUS_A_HOST)}x1x{min(count, GPUS_A_HOST)}"
    return topologies.get_topology_desc("h100", "cuda", target_config=description, topology=shape).devices[:count]


H100 = Target(
    "gpu",
    _h100s,
    Rates(H100_MEMORY, flops=300e12, bandwidth=3e12, link_bandwidth=200e9),
    {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True},
)


def find_target(name: str) -> Target:
    """`h100`, or a TPU slice as its version and topology."""
    if name == "h100":
        return H100
    if ":" not in name:
        raise UserError(f"There is no target '{name}'. Choose h100, or a TPU slice such as v5e:4x4.")

    def slice_devices(count: int) -> list[Any]:
        with needs_extra("tpu", "Compiling for a TPU"):
            import libtpu  # noqa: F401
        try:
            devices = topologies.get_topology_desc(name, "tpu").devices
        except RuntimeError as error:
            raise UserError(f"libtpu does not know the slice '{name}' ({error}). Name one such as v5e:4x4.") from None
        if len(devices) != count:
            raise UserError(f"The slice {name} has {len(devices)} devices. Set --devices to that.")
        return devices

    return Target("tpu", slice_devices)
