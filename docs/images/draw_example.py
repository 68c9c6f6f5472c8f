"""Renders the bundled model's first test pair: python docs/images/draw_example.py"""

from pathlib import Path

from PIL import Image

from medic_jax.config.flags import load_config
from medic_jax.datasets.synthetic.pairs import generate

data = load_config("bundled").data.synthetic
(pair,) = generate(
    data.seed, "test", 1, size=(240, 360), viewpoint=data.viewpoint, objects=data.objects
)
for name, pixels in {"before": pair.before, "after": pair.after}.items():
    Image.fromarray(pixels).save(Path(__file__).with_name(f"{name}.png"), optimize=True)
print(*pair.captions, sep="\n")
