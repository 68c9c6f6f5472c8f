"""Settings that do not change what a run learns. Resuming, `sweep` and `compare` overlook them."""

# Files may move, because a run checks what they hold.
PATHS = (
    "data.source",
    "data.types",
    "features.weights",
    "model.blip2.checkpoint",
    "train.start_from",
)
# How the work is done, not what it is. A run that ran out of memory needs these to go on.
MANNER = (
    "features.batch_size",
    "eval.batch_size",
    "train.features_on_device",
    "train.log_every",
    "model.remat",
)
EXTRA_SCORES = ("eval.meteor", "eval.baseline")
