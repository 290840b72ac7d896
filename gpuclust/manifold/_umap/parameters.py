"""Checks UMAP's parameters."""

from typing import Any

import numpy as np

from gpuclust._base import check_choice, check_flag, check_integer, check_real
from gpuclust.manifold._umap.densmap import DensityParams
from gpuclust.manifold._umap.optimizer import (
    Schedule,
    fit_curve,
    select_first_step,
)

_INITS = ("auto", "spectral", "tswspectral", "pca", "random")
# umap-learn's options that would change the embedding, with the values that are implemented.
_IMPLEMENTED: dict[str, tuple[object, ...]] = {
    "output_metric": ("euclidean",),
    "output_metric_kwds": (None, {}),
    "optimizer": (None, "adam", "compatibility"),
}
_UNIMPLEMENTED_TARGETS = ("count", "string", "myers", "hierarchical_categorical")
_MAX_SMALL_ROWS = 10_000
_DENSITY_EPOCHS = 200


def check_options(model: Any, *, supervised: bool) -> None:
    """Raise an error for an invalid or unimplemented graph or initialization parameter."""
    for name, values in _IMPLEMENTED.items():
        if getattr(model, name) not in values:
            raise NotImplementedError(
                f"{name}={getattr(model, name)!r} is not implemented; "
                f"it must be {' or '.join(map(repr, values))}."
            )
    if model.compatibility_layout is not None:
        is_compatible = check_flag("compatibility_layout", model.compatibility_layout)
        if is_compatible and model.optimizer == "adam":
            raise ValueError("optimizer='adam' requires compatibility_layout=False or None.")
    if supervised and model.target_metric in _UNIMPLEMENTED_TARGETS:
        raise NotImplementedError(f"target_metric={model.target_metric!r} is not implemented.")
    if model.target_n_neighbors != -1:
        check_integer("target_n_neighbors", model.target_n_neighbors, 2)
    if model.disconnection_distance not in (None, np.inf):
        check_real("disconnection_distance", model.disconnection_distance, above=True)
    check_flag("output_dens", model.output_dens)
    check_integer("n_neighbors", model.n_neighbors, 2)
    check_integer("n_components", model.n_components, 1)
    check_real("set_op_mix_ratio", model.set_op_mix_ratio, 0, 1)
    check_real("local_connectivity", model.local_connectivity)
    check_real("target_weight", model.target_weight, 0, 1)
    check_real("target_recall", model.target_recall, 0, 1, above=True)
    check_integer("transform_seed", model.transform_seed, 0)
    check_choice("transform_mode", model.transform_mode, ("embedding", "graph"))
    if not hasattr(model.init, "__len__") or isinstance(model.init, str):
        check_choice("init", model.init, _INITS)
    knn = model.precomputed_knn
    if knn is not None and not (isinstance(knn, tuple | list) and len(knn) in (2, 3)):
        raise ValueError("precomputed_knn must be a tuple that starts with indices and distances.")
    is_precomputed = model.metric == "precomputed" or has_precomputed_knn(model)
    if check_flag("unique", model.unique) and is_precomputed:
        raise ValueError("unique=True cannot be used with precomputed neighbors or distances.")


def has_precomputed_knn(model: Any) -> bool:
    """Return whether `precomputed_knn` is set."""
    return model.precomputed_knn is not None and model.precomputed_knn[0] is not None


def _parse_epochs(n_epochs: Any) -> tuple[int, ...]:
    """Return the epochs after which to save the embedding, if `n_epochs` is a list."""
    if not isinstance(n_epochs, list | tuple | np.ndarray):
        return ()
    if not len(n_epochs):
        raise ValueError("n_epochs must not be an empty list.")
    return tuple(sorted({check_integer("n_epochs", epoch, 0) for epoch in n_epochs}))


def _check_density(model: Any) -> DensityParams | None:
    density = DensityParams(
        check_real("dens_lambda", model.dens_lambda),
        check_real("dens_frac", model.dens_frac, 0, 1),
        check_real("dens_var_shift", model.dens_var_shift),
    )
    return density if check_flag("densmap", model.densmap) else None


def make_schedule(model: Any, n_samples: int, seed: int) -> Schedule:
    """Validate the optimizer's parameters, and resolve their defaults."""
    spread = check_real("spread", model.spread, above=True)
    min_dist = check_real("min_dist", model.min_dist, 0, spread)
    if (model.a is None) != (model.b is None):
        raise ValueError("a and b must be given together, or both be None.")
    a, b = fit_curve(spread, min_dist) if model.a is None else (model.a, model.b)
    saved, density = _parse_epochs(model.n_epochs), _check_density(model)
    init = model.init if isinstance(model.init, str) else None
    n_epochs = (500 if n_samples <= _MAX_SMALL_ROWS else 200) + (_DENSITY_EPOCHS if density else 0)
    if model.n_epochs is not None:
        n_epochs = saved[-1] if saved else check_integer("n_epochs", model.n_epochs, 0)
    return Schedule(
        check_real("a", a, above=True),
        check_real("b", b, above=True),
        check_real("repulsion_strength", model.repulsion_strength),
        check_real("negative_sample_rate", model.negative_sample_rate),
        check_real("learning_rate", model.learning_rate),
        n_epochs,
        seed,
        select_first_step(n_samples, model.n_components, n_epochs, init),
        saved,
        density,
        has_classic_forces=bool(model.compatibility_layout) or model.optimizer == "compatibility",
    )
