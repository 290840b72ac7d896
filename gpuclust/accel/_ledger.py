"""The row type of the accelerator's report. Pickles of release 0.1.0 name this module."""

from typing import NamedTuple

from gpuclust._public_module import pickle_by_public_name


@pickle_by_public_name
class Calls(NamedTuple):
    """Statistics of the calls of one function or method that had the same outcome.

    Attributes
    ----------
    name : str
        Such as "sklearn.cluster.KMeans.fit".
    ran_in : str
        "gpuclust (cpu)", "gpuclust (cuda:0)", or the original library's import name.
    reason : str or None
        Why the calls fell back, or None if they ran in gpuclust.
    times : int
        The number of calls.
    seconds : float
        Their total time, including imports and compilation.
    """

    name: str
    ran_in: str
    reason: str | None
    times: int
    seconds: float
