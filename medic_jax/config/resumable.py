"""Settings that do not change what a run learns. Resuming, `sweep` and `compare` ignore them."""

# Files may move, because a run checks what they hold.
PATHS = (
    "data.source",
    "data.types",
    "features.weights",
    "model.blip2.checkpoint",
    "train.start_from",
)
# These change speed, memory use or logging only. A run that ran out of memory needs them to go on.
RESUMABLE_SETTINGS = (
    "features.batch_size",
    "eval.batch_size",
    "train.features_on_device",
    "train.log_every",
    "model.remat",
)
EXTRA_SCORES = ("eval.meteor", "eval.baseline")
