"""Spot-the-Diff by the multi-change protocol of CARD (Tu et al., ACL 2024)."""

from collections.abc import Sequence

from medic_jax.datasets.spot_the_diff import SpotTheDiff

MAX_WORDS = 60


class SpotTheDiffMulti(SpotTheDiff):
    """The pairs of Spot-the-Diff, each with all its sentences as one caption."""

    citation = f"""{SpotTheDiff.citation}
@inproceedings{{tu2024context,
  author = {{Tu, Yunbin and Li, Liang and Su, Li and Zha, Zheng-Jun and Yan, Chenggang and
            Huang, Qingming}},
  title = {{Context-aware Difference Distilling for Multi-change Captioning}},
  booktitle = {{ACL}}, year = {{2024}}}}"""
    id_format = "{:06d}.png"
    caption_files = ("change_multi_captions.json", "change_captions.json")

    def make_captions(self, sentences: Sequence[str]) -> tuple[str, ...]:
        """Joins the sentences as CARD does: with the empty ones, and cut even mid-sentence."""
        return (" ".join(". ".join(sentences).split(" ")[:MAX_WORDS]),)
