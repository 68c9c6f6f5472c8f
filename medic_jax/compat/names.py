"""Where the names of earlier releases now are. All paths are inside `medic_jax`."""


def _now_in(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


# Modules and packages that moved whole.
MODULES = {
    "assessment": "experiment.evaluate",
    "caption_files": "io.caption_files",
    "config.incidental": "config.resumable",
    "display": "io.table_formats",
    "evaluation.clip": "compat.clip",
    "familiarity": "captioning.familiarity",
    "files": "io.files",
    "images": "io.images",
    "model_spec": "models.spec",
    "models.backbones.blip2.weights": "pretrained.parameters",
    "models.torch_weights": "importing.name_maps",
    "parts_of_speech": "text.parts_of_speech",
    "pictures": "captioning.drawing",
    "resolve": "experiment.resolve",
    "storage.state": "training.state",
    "sweeping": "experiment.sweeps",
    "tables": "io.csv_reader",
    "taxonomy": "text.taxonomy",
    "training.ancestor": "training.initial_model",
    "vision.hub": "pretrained.hub",
}

# By a module's present path, the names that it has lost.
NAMES: dict[str, dict[str, str]] = {
    "config.resumable": {"MANNER": "config.resumable:RESUMABLE_SETTINGS"},
    "experiment": _now_in("experiment.run", "FORECAST_FROM_STEPS run_experiment"),
    "io.files": {"turn_at": "io.files:locked"},
    "models.backbones.blip2.layers": _now_in(
        "pretrained.layers", "LayerNorm Linear Tuning attend gelu repeated split_heads"
    ),
    "storage.trained_model": {"Moved": "storage.trained_model:MovedFiles"},
    "text": _now_in(
        "text.vocabulary",
        "PAD UNKNOWN START END SPECIAL_WORDS SEPARATOR Specials Tokenizer Vocabulary count_cut "
        "space_out split_sentences split_words",
    ),
    "training.initial_model": {"Ancestor": "training.initial_model:InitialModel"},
    "training.state": _now_in("models.parameters", "init_params param_shapes"),
    "models.captioner": _now_in("models.parameters", "count_parameters"),
    "vision.extractor": _now_in("compat.adapters", "DEFAULT_WEIGHTS MEAN STD"),
}

# Renamed methods and fields. A target with a colon is a function that stands in for a method.
ATTRIBUTES: dict[str, dict[str, str]] = {
    "storage.trained_model": {"TrainedModel.stands_in": "is_fallback"},
}

# Renamed parameters.
KEYWORDS: dict[str, dict[str, dict[str, str]]] = {
    "storage.trained_model": {"TrainedModel.__init__": {"stands_in": "is_fallback"}},
}
