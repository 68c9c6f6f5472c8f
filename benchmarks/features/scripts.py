"""The programs that users of Python, HTTP, the pages and the peers would write.

Each imports only what it uses, and takes `medic_jax` from whichever checkout is on the path.
"""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

_FEATURES = (14, 14, 1024)


def caption() -> None:
    from medic_jax import Captioner

    list(Captioner.load().batch(_pairs()))


def post(route: str) -> None:
    import httpx

    command = [sys.executable, "-m", "medic_jax.main", "serve", "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(next(iter(server.stdout or ())))["url"]
            with httpx.Client(base_url=url, timeout=600, trust_env=False) as client:
                for before, after in _pairs():
                    files = {"before": Path(before).read_bytes(), "after": Path(after).read_bytes()}
                    client.post(route, files=files).raise_for_status()
        finally:
            server.send_signal(signal.SIGINT)


def browse(page: str) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        (tab := browser.new_page()).goto(Path(page).as_uri(), timeout=0)
        tab.screenshot()
        browser.close()


def prepare(folder: str) -> None:
    import tensorflow_datasets as tfds

    import medic_jax.datasets  # noqa: F401

    config = tfds.download.DownloadConfig(manual_dir=Path.cwd(), try_download_gcs=False)
    tfds.builder("clevr_dc", data_dir=folder).download_and_prepare(download_config=config)


def score() -> None:
    from medic_jax.evaluation.metrics import score_captions

    score_captions({key: text for key, (text,) in _read("a").items()}, _read("references"))


def coco() -> None:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge

    truths, guesses = _coco_tokens("references"), _coco_tokens("a")
    for metric in Bleu(4), Rouge(), Cider():
        metric.compute_score(truths, guesses)


def meteor() -> None:
    from pycocoevalcap.meteor.meteor import Meteor

    Meteor().compute_score(_coco_tokens("references"), _coco_tokens("a"))


def extract() -> None:
    from medic_jax.inputs.feature_cache import FeatureCache
    from medic_jax.vision.extractor import Extractor

    images = {name: Path(name).read_bytes() for pair in _pairs() for name in pair}
    FeatureCache(Extractor("resnet18", "random")).add(images, 32, "train")


def torch_extract() -> None:
    import torch  # type: ignore[import-not-found]
    from PIL import Image
    from torchvision import models, transforms  # type: ignore[import-not-found]

    network = torch.nn.Sequential(*list(models.resnet18().children())[:7]).eval()
    read = transforms.Compose([Image.open, transforms.Resize((224, 224)), transforms.ToTensor()])
    names = [name for pair in _pairs() for name in pair]
    with torch.inference_mode(), Path(os.environ["MEDIC_CACHE_DIR"], "torch").open("wb") as file:
        for start in range(0, len(names), 32):
            batch = torch.stack([read(name) for name in names[start : start + 32]])
            file.write(
                network(batch.to(memory_format=torch.channels_last)).half().numpy().tobytes()
            )


def load(pairs: str, epochs: str) -> None:
    """Reads batches of 128 from a cache of noise, which the first call writes."""
    import jax
    import numpy as np

    from medic_jax.datasets.records import Record
    from medic_jax.inputs.batches import training_batches
    from medic_jax.inputs.feature_cache import FeatureCache
    from medic_jax.models.spec import ModelSpec
    from medic_jax.runtime import devices
    from medic_jax.text.taxonomy import CLEVR
    from medic_jax.text.vocabulary import Vocabulary

    class Noise:
        identity, feature_shape = {"noise": True}, _FEATURES

        def load(self, _: bytes) -> np.ndarray:
            return np.zeros(())

        def __call__(self, batch: np.ndarray) -> np.ndarray:
            return np.random.default_rng(0).random((len(batch), *_FEATURES), "f4").astype("f2")

    cache, digests = FeatureCache(Noise()), [f"{n:064x}" for n in range(2 * int(pairs))]
    cache.add(dict.fromkeys(digests, b""), 64, "train")
    texts = ("the small red cube that is behind the large sphere moved",)
    records = [
        Record(str(n), texts, (("move",),), digests[2 * n], digests[2 * n + 1])
        for n in range(int(pairs))
    ]
    words = Vocabulary.from_captions(texts)
    spec = ModelSpec(words, CLEVR, "", max_length=40, feature_shape=_FEATURES, extractor={})
    steps = range(int(epochs) * len(records) // 128)
    for batch in training_batches(
        records, cache, spec, steps=steps, batch_size=128, seed=0, sharding=devices.by_batch()
    ):
        jax.block_until_ready(batch)


def torch_load(pairs: str, epochs: str) -> None:
    """Reads the file that `load` wrote."""
    import numpy as np
    import torch

    files = Path(os.environ["MEDIC_CACHE_DIR"]).glob("features/*/features.f16")
    rows = np.memmap(
        max(files, key=os.path.getsize), np.float16, "c", shape=(int(pairs), 2, *_FEATURES)
    )
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(rows))
    for _ in range(int(epochs)):
        for _ in torch.utils.data.DataLoader(dataset, 128, shuffle=True):
            pass


def manifest() -> None:
    from medic_jax.datasets.manifest import read_manifest

    read_manifest(Path("pairs.csv"), needs_captions=True)


def pandas_manifest() -> None:
    import pandas  # type: ignore[import-untyped]

    pandas.read_csv("pairs.csv")


def _pairs() -> list[tuple[str, str]]:
    with Path("pairs.csv").open() as file:
        return [(row["before"], row["after"]) for row in csv.DictReader(file)]


def _read(name: str) -> dict[str, list[str]]:
    return json.loads(Path(f"{name}.json").read_text())


def _coco_tokens(name: str) -> Any:
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    records = {key: [{"caption": text} for text in texts] for key, texts in _read(name).items()}
    return PTBTokenizer().tokenize(records)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
