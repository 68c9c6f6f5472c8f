"""SECOND-CC (Karaca et al., JSTARS 2025): aerial images that differ in light and viewpoint too."""

from medic_jax.datasets.levir_cc import LevirCc


class SecondCc(LevirCc):
    """6,041 pairs of aerial images with five captions each, and the authors' augmented copies."""

    title = "SECOND-CC"
    homepage = "https://github.com/ChangeCapsInRS/SecondCC"
    citation = """\
@article{karaca2025robust,
  author = {Karaca, Ali Can and Ozelbas, Enes and Berber, Saadettin and Karimli, Orkhan and
            Yildirim, Turabi and Amasyali, M. Fatih},
  title = {Robust Change Captioning in Remote Sensing: {SECOND-CC} Dataset and {MModalCC}
           Framework},
  journal = {IEEE Journal of Selected Topics in Applied Earth Observations and Remote Sensing},
  year = {2025}}"""
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""\
Download the archive from https://doi.org/10.5281/zenodo.16937571, or by the other link at
{homepage}. It should hold

    SECOND-CC-AUG.json  train/rgb/A/NAME.png  train/rgb/B/NAME.png

and the same folders for val and test."""

    caption_files = ("SECOND-CC-AUG.json",)
    side_folders = ("rgb/A", "rgb/B")
