"""Corrections for the cameras of one site, applied to a network's output before the sign."""

import logging
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from reid_zoo.data.cameras import camera_name

logger = logging.getLogger(__name__)

OFFSETS, SCALES = "site/offsets", "site/scales"
_MAX_REPORTS = 100  # a server's clients can make up any number of cameras


@dataclass(frozen=True)
class SiteCorrection:
    """Row 0 is the site's average, for a missing or new camera. Row k + 1 belongs to `cameras[k]`."""

    cameras: tuple[str, ...]
    offsets: NDArray[Any]  # float32 [cameras + 1, bits]
    scales: NDArray[Any]
    _reported: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def apply(self, output: NDArray[Any], camera: str | None) -> NDArray[Any]:
        """Correct an output for its camera. One that the model does not know is reported, once."""
        name = camera and camera_name(camera)
        row = self.cameras.index(name) + 1 if name in self.cameras else 0
        if name and not row and name not in self._reported and len(self._reported) < _MAX_REPORTS:
            self._reported.add(name)
            logger.warning(
                "the model was not adapted to camera %r, whose images get the site's average correction; "
                "it knows %s. Check the name, or adapt the model again with that camera's images",
                name,
                ", ".join(map(repr, self.cameras)) or "no camera by name",
            )
        return (output - self.offsets[row]) * self.scales[row]
