"""Learners turn co-occurrence counts into distance components. METHODS lists them by name."""

from rowdist.distance.learners.base import Learner
from rowdist.distance.learners.baselines import IOF, OF, Eskin, Gower
from rowdist.distance.learners.condist import ConDist
from rowdist.distance.learners.dilca import DILCA
from rowdist.distance.learners.e2dm.learner import E2DM
from rowdist.distance.learners.e2dm_paper import PublishedE2DM

METHODS: dict[str, type[Learner]] = {
    "e2dm": E2DM,
    "e2dm-paper": PublishedE2DM,
    "condist": ConDist,
    "dilca": DILCA,
    "gower": Gower,
    "eskin": Eskin,
    "of": OF,
    "iof": IOF,
}
