"""The model, objective and optimiser of a run: all that stays fixed from step to step."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax

from medic_jax.config.settings import Settings
from medic_jax.inputs.placement import program_bytes
from medic_jax.models.captioner import Batch
from medic_jax.models.locator import LOSS_WEIGHTS
from medic_jax.models.parameters import init_params, param_shapes
from medic_jax.models.spec import ModelSpec
from medic_jax.runtime import devices
from medic_jax.storage.trained_model import build_network
from medic_jax.training.averaging import with_averaging
from medic_jax.training.initial_model import InitialModel
from medic_jax.training.objective import Objective
from medic_jax.training.optimizer import build_optimizer, only_where
from medic_jax.training.state import TrainState, init_state
from medic_jax.training.step import SAMPLES, Metrics, Samples, train_step

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Learner:
    spec: ModelSpec
    model: Any  # A `ChangeCaptioner`, or a `Locator`, which only takes plain steps.
    frozen: Mapping[str, Any]
    objective: Objective
    optimizer: optax.GradientTransformation
    micro_batches: int
    initial: InitialModel | None
    init_key: jax.Array
    dropout_key: jax.Array

    @classmethod
    def build(
        cls, settings: Settings, spec: ModelSpec, initial: InitialModel | None = None
    ) -> "Learner":
        objective = Objective.build(settings.model.backbone, settings.loss)
        if settings.model.locates:
            objective = Objective((*objective.weights, *LOSS_WEIGHTS.items()))
        model, frozen = build_network(settings, spec)
        optimizer = build_optimizer(settings.optimizer, settings.train.steps)
        if initial and settings.train.freeze != "nothing":
            trainable = initial.trainable(param_shapes(model, spec, frozen), spec.taxonomy)
            optimizer = only_where(trainable, optimizer)
        if settings.optimizer.ema_decay:
            optimizer = with_averaging(optimizer, settings.optimizer.ema_decay)
        if (parts := settings.train.micro_batches) > 1:
            logger.warning(
                "With train.micro_batches=%d, the contrastive, decorrelation and disentangle "
                "losses see %d pairs at a time, so gradient accumulation changes the result. "
                "model.remat=True saves memory and changes nothing; try it first.",
                parts,
                settings.train.batch_size // parts,
            )
        keys = jax.random.split(jax.random.key(settings.seed))
        return cls(spec, model, frozen, objective, optimizer, parts, initial, *keys)

    def first_state(self) -> TrainState:
        # Initialisation runs once, so XLA's optimisations would cost more time than they save.
        options = {"xla_backend_optimization_level": 0}
        placed = jax.jit(self._init, out_shardings=devices.replicated(), compiler_options=options)
        state = placed(self.frozen, self.init_key)
        if self.initial is None:
            return state
        params = self.initial.graft(state.params, self.spec.taxonomy)
        return devices.replicate(init_state(self.optimizer, params))

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        return jax.eval_shape(self._init, self.frozen, self.init_key)

    def step(
        self, state: TrainState, batch: Batch, samples: Samples | None = None
    ) -> tuple[TrainState, Metrics]:
        """Makes one update. `state` is donated, so do not use it again."""
        return self._call(train_step, state, batch, samples)

    def step_bytes(self, batch_size: int, *, self_critical: bool = False) -> int | None:
        """Returns the memory that `step` needs on each device, beside the frozen weights.

        This compiles the step without running it, and training reuses what it compiles.
        """

        def state_like(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=devices.replicated())

        state = jax.tree.map(state_like, self.state_shapes)
        batch, drawn = input_shapes(self.spec, batch_size, devices.by_batch())
        lowered = self._call(train_step.lower, state, batch, drawn if self_critical else None)
        total = program_bytes(lowered.compile())
        frozen = sum(leaf.nbytes for leaf in jax.tree.leaves(self.frozen))
        return total - frozen if total else None

    def trial_step(self, batch_size: int) -> Callable[[], None]:
        """Returns a step on pairs of zeros. Training then reuses what this compiles."""
        shapes = self.state_shapes, input_shapes(self.spec, batch_size)[0]
        zeros, arrays = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        state = devices.replicate(zeros)
        batch = devices.assemble(
            batch_size, lambda rows: Batch(*(x[rows] for x in arrays)), devices.by_batch()
        )

        def step() -> None:
            nonlocal state
            state, metrics = self.step(state, batch)
            jax.block_until_ready(metrics)

        return step

    def _call(
        self,
        function: Callable[..., Any],
        state: TrainState,
        batch: Batch,
        samples: Samples | None = None,
    ) -> Any:
        return function(
            state,
            self.frozen,
            batch,
            self.dropout_key,
            samples,
            model=self.model,
            objective=self.objective,
            optimizer=self.optimizer,
            micro_batches=self.micro_batches,
        )

    def _init(self, frozen: Mapping[str, Any], key: jax.Array) -> TrainState:
        return init_state(self.optimizer, init_params(self.model, self.spec, frozen, key))


def input_shapes(
    spec: ModelSpec, batch_size: int, sharding: jax.sharding.Sharding | None = None
) -> tuple[Batch, Samples]:
    """Returns the shapes of a train step's batch, and of a self-critical step's samples."""

    def rows(dtype: type, *shape: int) -> Any:
        return jax.ShapeDtypeStruct((batch_size, *shape), dtype, sharding=sharding)

    features, tokens = rows(np.float16, *spec.feature_shape), rows(np.int32, spec.max_length)
    batch = Batch(features, features, tokens, rows(bool, len(spec.taxonomy.names)))
    return batch, Samples(rows(np.int32, SAMPLES, spec.max_length), rows(np.float32, SAMPLES))
