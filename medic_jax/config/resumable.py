"""Settings that do not change what a run learns. Resuming, `sweep` and `compare` ignore them."""

from medic_jax.config.settings import Role, keys_with

PATHS = keys_with(Role.PATH, Role.WEIGHTS)
RESUMABLE_SETTINGS = keys_with(Role.INCIDENTAL)
EXTRA_SCORES = ()
