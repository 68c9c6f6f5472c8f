"""The README of an exported model, in the form that the Hugging Face Hub shows."""

from collections.abc import Sequence
from typing import Any

from medic_jax import __version__
from medic_jax.io.table_formats import escape_markdown, format_markdown
from medic_jax.models.parameters import count_parameters
from medic_jax.storage.trained_model import StoredModel

_TEMPLATE = """\
---
library_name: medic-jax
pipeline_tag: image-to-text
tags: [change-captioning]
---

# {method}, trained on {dataset}

It says in words what changed between two images. It knows only scenes like those that it was
trained on, and describes anything else in their words.

```python
from medic_jax import Captioner

print(Captioner.load("FOLDER_OR_REPOSITORY")("before.png", "after.png").caption)
```

{facts}

## Scores

{scores}
"""


def model_card(
    trained: StoredModel[Any, Any], results: dict[str, Any], plugins: Sequence[dict[str, str]] = ()
) -> str:
    settings, spec = trained.settings, trained.spec
    height, width = spec.pixels or settings.features.image_size
    reader = "pixels" if spec.pixels else settings.features.extractor
    tuned = bool(settings.train.start_from)
    stored = spec.scaling or {}
    scaling = ("Bands", stored.get("bands")), ("Black and white", stored.get("value_range"))
    facts = [
        ["Trained parameters", f"{count_parameters(trained.params):,}"],
        ["Training steps", f"{trained.step:,}" + ", after starting from another model" * tuned],
        ["Input", f"{reader}, at {height} x {width}"],
        *([name, ", ".join(f"{x:g}" for x in values)] for name, values in scaling if values),
        *[["Vocabulary", f"{len(spec.vocabulary):,} tokens"]] * (not settings.model.locates),
        ["Types of change", ", ".join(spec.taxonomy.names)],
        *([f"Plug-in for {x['setting']}", f"plugin_code/{x['copy']}"] for x in plugins),
        ["Exported by", f"medic-jax {__version__}"],
    ]
    return _TEMPLATE.format(
        method=escape_markdown(settings.model.backbone.upper())
        + " + MEDIC" * settings.model.use_medic,
        dataset=escape_markdown(f"the {settings.data.name} dataset"),
        facts=format_markdown(["", ""], facts),
        scores=_scores(results, tuned),
    )


def _scores(results: dict[str, Any], tuned: bool) -> str:
    if corrected := results.get("cross_validation"):
        right = {name: x["sentence_accuracy"] for name, x in corrected["models"].items()}
        heading = f"Right, cross-validated on {corrected['count']:,} corrected pairs"
        return format_markdown([heading, "%"], [[name, f"{x:.1f}"] for name, x in right.items()])
    if not (test := results.get("test")):
        return "It has not been scored."
    values = {
        "Sentence accuracy, %": test.get("sentence_accuracy"),
        "Exact match, %": test["exact_match"] if test.get("few_and_alike") else None,
        **test.get("scores", {}),
        "Change accuracy, %": test["change_accuracy"],
        "Type accuracy, %": test["type_accuracy"],
    }
    cells = {name: f"{value:.1f}" for name, value in values.items() if value is not None}
    if reason := test.get("cider_degenerate"):
        cells["CIDEr"] = f"not meaningful: {reason}"
    rows = list(cells.items())
    note = "No label was read in testing."
    if tuned:
        note += " The scores are too high if its first training held any of these pairs."
    return format_markdown([f"On {test['count']:,} test pairs", ""], rows, [note])
