"""SPICE, run from its jar with the user's own Java and copy of Stanford CoreNLP."""

import dataclasses
import json
import logging
import os
import re
import tempfile
from pathlib import Path

from medic_jax.evaluation.java import MetricUnavailable, bundled_jar, find_java, run_java
from medic_jax.evaluation.overlap import Corpus
from medic_jax.evaluation.tally import Tally

logger = logging.getLogger(__name__)

CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")

_NEWEST_JAVA = 14  # Java 15 dropped the JavaScript engine with which SPICE writes its results.
_GET_JAVA = "Install Java 8 or 11, and pass it to `medic score` as --spice_java=PATH."
_GET_JARS = (
    "Unzip https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip, "
    "and pass the folder to `medic score` as --spice_jars=DIR."
)


@dataclasses.dataclass(frozen=True)
class SpiceSetup:
    """What SPICE needs beyond pycocoevalcap."""

    jars: Path | None = None  # The folder that holds `CORENLP_JARS`.
    java: str = "java"  # The name or path of a Java from version 8 to 14.


def spice(corpus: Corpus, setup: SpiceSetup) -> Tally:
    """Scores a corpus with SPICE. It downloads nothing, and writes only to a temporary folder."""
    # The jar's manifest adds the other libraries that lie beside it.
    jars = [*_corenlp_jars(setup.jars), bundled_jar("spice/spice-1.0.jar")]
    java = _compatible_java(setup.java)
    items = [
        {"image_id": index, "test": guess, "refs": list(truths)}
        for index, (guess, truths) in enumerate(zip(corpus.guesses, corpus.truths, strict=True))
    ]
    logger.info("Computing SPICE, which parses every caption.")
    with tempfile.TemporaryDirectory() as folder:
        request, answer = Path(folder, "captions.json"), Path(folder, "scores.json")
        request.write_text(json.dumps(items), encoding="utf-8")
        program = ["-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
        arguments = [str(request), "-out", str(answer), "-subset", "-silent"]
        run_java(java, [*program, *arguments], seconds=600 + 5 * len(items))
        try:
            results = json.loads(answer.read_bytes())
            scores = {int(item["image_id"]): item["scores"]["All"]["f"] for item in results}
            # A pair with nothing to parse has no score.
            return Tally.mean_of([float(scores[index] or 0) for index in range(len(items))])
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise MetricUnavailable(f"It left no readable scores. {_GET_JAVA}") from error


def _corenlp_jars(folder: Path | None) -> list[Path]:
    if folder is None:
        raise MetricUnavailable(f"It needs Stanford CoreNLP 3.6.0. {_GET_JARS}")
    if missing := [name for name in CORENLP_JARS if not (folder / name).is_file()]:
        raise MetricUnavailable(f"{folder} has no {' or '.join(missing)}. {_GET_JARS}")
    return [folder / name for name in CORENLP_JARS]


def _compatible_java(name: str) -> str:
    java = find_java(name, _GET_JAVA)
    version = re.search(r'version "(?:1\.)?(\d+)', run_java(java, ["-version"], seconds=60))
    if version and int(version[1]) > _NEWEST_JAVA:
        raise MetricUnavailable(f"It cannot run on Java {version[1]} ({java}). {_GET_JAVA}")
    return java
