"""Dubai-CC (Hoxha et al., TGRS 2022): Landsat tiles of Dubai in 2000 and 2010."""

from pathlib import Path

from medic_jax.datasets.layout import Download
from medic_jax.datasets.levir_cc import LevirCc


class DubaiCc(LevirCc):
    """500 pairs of satellite images of 50 by 50 pixels, with five captions each."""

    labeller = "dubai_cc"
    title = "Dubai-CC"
    homepage = "https://disi.unitn.it/~melgani/datasets.html"
    citation = """\
@article{hoxha2022change,
  author = {Hoxha, Genc and Chouaf, Seloua and Melgani, Farid and Smara, Youcef},
  title = {Change Captioning: A New Paradigm for Multitemporal Remote Sensing Image Analysis},
  journal = {IEEE Transactions on Geoscience and Remote Sensing}, year = {2022}}"""
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""\
Download the Dubai change captioning dataset from {homepage}.
If it is a RAR archive, unpack it yourself. It should hold

    RGB/500_2000/8x34.tif  Train_Dubai_CC.json  Validation_Dubai_CC.json
    RGB/500_2010/8x34.tif  Test_Dubai_CC.json"""

    caption_files = ("Train_Dubai_CC.json", "Validation_Dubai_CC.json", "Test_Dubai_CC.json")

    def find_images(self, download: Download, near: Path) -> list[dict[str, Path]]:
        return [side.files_by(str) for side in download.sides(("RGB/500_2000", "RGB/500_2010"))]
