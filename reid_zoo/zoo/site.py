"""Corrections for the cameras of one site, applied to a network's output before the sign."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from reid_zoo.data.cameras import camera_name

OFFSETS, SCALES = "site/offsets", "site/scales"


@dataclass(frozen=True)
class SiteCorrection:
    """Row 0 is the site's average, for a missing or new camera. Row k + 1 belongs to `cameras[k]`."""

    cameras: tuple[str, ...]
    offsets: NDArray[Any]  # float32 [cameras + 1, bits]
    scales: NDArray[Any]

    def apply(self, output: NDArray[Any], camera: str | None) -> NDArray[Any]:
        name = camera and camera_name(camera)
        row = self.cameras.index(name) + 1 if name in self.cameras else 0
        return (output - self.offsets[row]) * self.scales[row]
