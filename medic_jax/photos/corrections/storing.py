"""A memory as the contents of one safetensors file. One of its arrays holds JSON."""

import json

import numpy as np
import safetensors.numpy

from medic_jax.errors import UserError
from medic_jax.photos.corrections.lessons import Lesson
from medic_jax.photos.corrections.memory import Memory
from medic_jax.photos.corrections.regression import Regression
from medic_jax.storage.calibration import Calibration
from medic_jax.storage.model_folder import ModelFolder

FORMAT_VERSION = 1  # A change to the keys of `candidates` needs a new version, and a migration.

_FACTS = "facts"


def encode(memory: Memory) -> bytes:
    routers = {"change_router": memory.change_router, "type_router": memory.type_router}
    facts = {
        "format_version": FORMAT_VERSION,
        **{name: getattr(memory, name) for name in ("lessons", "pairs", "phrases", "trust")},
        "scales": {name: router.scales for name, router in routers.items() if router},
        "calibration": memory.calibration and vars(memory.calibration),
    }
    arrays = {**memory.keys, **{name: x.values for name, x in routers.items() if x}}
    arrays[_FACTS] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()})


def read_memory(folder: ModelFolder) -> Memory | None:
    if not (contents := folder.read_memory()):
        return None
    arrays = safetensors.numpy.load(contents)
    facts = json.loads(arrays.pop(_FACTS).tobytes())
    if facts["format_version"] > FORMAT_VERSION:
        raise UserError(f"{folder.path} has corrections in a newer format. Upgrade medic-jax.")
    routers = {name: Regression(x, arrays.pop(name)) for name, x in facts["scales"].items()}
    return Memory(
        keys=arrays,
        lessons=[Lesson(kind, tuple(nouns), *rest) for kind, nouns, *rest in facts["lessons"]],
        pairs=facts["pairs"],
        phrases=facts["phrases"],
        trust=facts["trust"],
        change_router=routers["change_router"],
        type_router=routers.get("type_router"),
        calibration=facts["calibration"] and Calibration(**facts["calibration"]),
    )
