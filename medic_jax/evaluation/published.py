"""The figures of the MEDIC paper (tables S.1 to S.3, S.9, S.10 and S.16), as printed."""

import dataclasses
from collections.abc import Mapping, Sequence

COLUMNS = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr", "SPICE")
ACCURACIES = ("change accuracy", "type accuracy")


def type_column(name: str) -> str:
    return f"CIDEr {name}"


def method_name(backbone: str, use_medic: bool) -> str:
    return backbone.upper() + " + MEDIC" * use_medic


@dataclasses.dataclass(frozen=True)
class Published:
    """One dataset's results. A row of scores ends early where the paper gives no more."""

    test_pairs: int  # The size of the official test set.
    columns: Sequence[str]
    rows: Mapping[str, Sequence[float | None]]  # Each method's scores under `columns`.

    def scores(self, method: str) -> dict[str, float]:
        cells = zip(self.columns, self.rows.get(method, ()), strict=False)
        return {column: value for column, value in cells if value is not None}


_SPOT_TYPES = tuple(map(type_column, ("add", "drop", "move", "no_change")))
_CLEVR_TYPES = (type_column("color"), type_column("texture"), *_SPOT_TYPES)

# fmt: off
PUBLISHED = {
    "clevr_dc": Published(4_800, (*COLUMNS, *_CLEVR_TYPES, *ACCURACIES), {
        "SCORER":           (49.4, 33.4, 66.1, 83.7, 16.2),
        "SCORER + MEDIC":   (56.0, 35.9, 70.1, 97.4, 19.0),
        "SMART":            (48.3, 30.7, 65.2, 81.2, 16.0),
        "SMART + MEDIC":    (57.1, 35.3, 70.9, 98.9, 19.8),
        "BLIP2IDC":         (49.3, 33.0, None, 88.5),
        "BLIP2IDC + MEDIC": (57.3, 33.8, None, 106.4),
        "DIRL":             (51.4, 32.3, 66.3, 84.1, 16.8,
                             108.6, 76.0, 76.5, 81.5, 38.8, 41.6, 83.5, 77.8),
        "DIRL + MEDIC":     (58.5, 35.6, 71.0, 99.8, 20.0,
                             118.8, 88.2, 86.1, 88.3, 54.4, 82.3, 92.4, 84.7),
    }),
    "clevr_change": Published(7_970, (*COLUMNS, *_CLEVR_TYPES), {
        "SCORER":           (56.3, 41.2, 74.5, 126.8, 33.3),
        "SCORER + MEDIC":   (57.6, 41.8, 75.5, 130.7, 33.7),
        "SMART":            (56.1, 40.8, 74.2, 127.0, 33.4),
        "SMART + MEDIC":    (56.4, 42.5, 75.9, 128.1, 34.6),
        "DIRL":             (56.2, 41.0, 73.8, 126.0, 33.1,
                             149.8, 137.5, 126.9, 137.5, 87.6, 113.8),
        "DIRL + MEDIC":     (57.5, 41.3, 74.6, 129.2, 33.5,
                             151.7, 142.6, 138.6, 141.2, 96.3, 116.2),
    }),
    "spot_the_diff": Published(1_270, (*COLUMNS, *_SPOT_TYPES), {
        "SCORER":           (10.2, 12.2, None, 38.9, 18.4),
        "SCORER + MEDIC":   (10.2, 12.4, 32.9, 39.2, 18.4),
        "SMART":            (None, 13.5, 31.6, 39.4, 19.0),
        "SMART + MEDIC":    (9.1, 14.2, 32.6, 43.1, 22.1),
        "DIRL":             (10.3, 13.8, 32.8, 40.9, 19.9, 38.4, 38.6, 41.2, 14.3),
        "DIRL + MEDIC":     (11.1, 14.6, 33.7, 45.5, 23.0, 47.2, 47.6, 48.4, 17.4),
    }),
    "spot_the_diff_multi": Published(1_270, COLUMNS, {
        "SCORER":           (5.1, 9.3, 23.0, 20.9, 11.9),
        "SCORER + MEDIC":   (6.1, 9.3, 25.7, 25.9, 16.4),
        "SMART":            (3.7, 8.7, 23.1, 25.3, 15.5),
        "SMART + MEDIC":    (4.5, 8.9, 25.7, 31.6, 17.4),
        "DIRL":             (4.6, 9.5, 23.8, 21.5, 14.8),
        "DIRL + MEDIC":     (6.8, 11.2, 26.7, 31.2, 20.1),
    }),
    "image_editing_request": Published(495, COLUMNS, {
        "DIRL":             (10.9, 15.0, 41.0, 34.1),
        "DIRL + MEDIC":     (11.2, 15.6, 42.5, 37.2),
    }),
}
# fmt: on
