"""Descriptions of GPUs, from which XLA makes devices that it can compile for but not run on."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh

from medic_jax.models.hardware import Target, compiling_for

# A real card times the candidates for each product, Triton's among them. Here nothing can be timed.
COMPILER_OPTIONS: Any = {"xla_gpu_autotune_level": "0", "xla_gpu_enable_triton_gemm": False}
_CUDNN = (9, 10)


class Card(NamedTuple):
    name: str  # JAX finds the compute capability for a Pallas kernel by this name.
    capability: tuple[int, int]
    cores: int
    threads_per_core: int
    shared_kib_per_core: int
    l2_cache_mib: int
    clock_ghz: float
    bytes_per_second: int
    memory_bytes: int

    @contextlib.contextmanager
    def as_target(self) -> Iterator[None]:
        """Has both the models and Pallas trace and lower for this card."""
        device = AbstractDevice(device_kind=self.name, num_cores=None, platform="gpu")
        with (
            compiling_for(Target("gpu", self.capability[0])),
            use_abstract_mesh(AbstractMesh((), (), abstract_device=device)),
        ):
            yield

    def devices(self, count: int) -> list[Any]:
        # Before JAX emits a call to cuDNN, it asks the driver whether the card can run it.
        checks: Any = cudnn
        checks.check_cudnn_version = lambda: 10_000 * _CUDNN[0] + 100 * _CUDNN[1]
        checks.check_compute_capability = lambda x: tuple(map(int, x.split("."))) <= self.capability
        checks.is_cuda_compute_capability_equal = lambda x: x == "{}.{}".format(*self.capability)
        return topologies.get_topology_desc(
            platform="cuda", target_config=self._description(), topology=f"1x1x{count}"
        ).devices

    def _description(self) -> str:
        """XLA's `GpuTargetConfigProto`, as text."""
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.name}"
            dnn_version_info {{ major: {_CUDNN[0]} minor: {_CUDNN[1]} }}
            runtime_version {{ major: 12 minor: 9 }}
            gpu_device_info {{
              cuda_compute_capability {{ major: {self.capability[0]} minor: {self.capability[1]} }}
              core_count: {self.cores}
              fpus_per_core: 128
              clock_rate_ghz: {self.clock_ghz}
              threads_per_warp: 32
              threads_per_block_limit: 1024
              threads_per_core_limit: {self.threads_per_core}
              block_dim_limit_x: 2147483647
              block_dim_limit_y: 65535
              block_dim_limit_z: 65535
              registers_per_core_limit: 65536
              registers_per_block_limit: 65536
              shared_memory_per_block: 49152
              shared_memory_per_block_optin: {(self.shared_kib_per_core - 1) * 2**10}
              shared_memory_per_core: {self.shared_kib_per_core * 2**10}
              l2_cache_size: {self.l2_cache_mib * 2**20}
              memory_bandwidth: {self.bytes_per_second}
              device_memory_size: {self.memory_bytes}
            }}"""


CARDS = {
    "h100": Card("NVIDIA H100", (9, 0), 132, 2048, 228, 50, 1.98, 3_352 * 10**9, 81_000 * 2**20),
    "rtx4090": Card(
        "NVIDIA GeForce RTX 4090", (8, 9), 128, 1536, 100, 72, 2.52, 1_008 * 10**9, 24 * 2**30
    ),
}
