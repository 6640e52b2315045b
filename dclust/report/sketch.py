"""What a report needs beyond a run's record and model. A run stores it, so the input is never read again."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dclust.report.cloud import Cloud
from dclust.report.maps import LabelMap
from dclust.report.tables import Agreement, Portraits


@dataclass(frozen=True)
class Sketch:
    cloud: Cloud | None = None
    rival_labels: list[np.ndarray] = field(default_factory=list)  # of the cloud's rows
    row_names: list[str] = field(default_factory=list)  # of all complete rows, in order, if they are few
    portraits: Portraits | None = None
    pictures: dict[int, np.ndarray] = field(default_factory=dict)  # centres by id, where a row is an image
    exemplars: dict[int, list[str]] = field(default_factory=dict)
    label_map: LabelMap | None = None
    agreement: Agreement | None = None
    silhouettes: list[dict[str, Any]] = field(default_factory=list)  # as `Silhouette.profile`, by id
    estimates: dict[str, float] = field(default_factory=dict)  # scores of the sample alone
