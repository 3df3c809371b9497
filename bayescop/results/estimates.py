"""What a posterior and a point estimate share: values of a model's parameters."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayescop.parameters.parameter import element_labels
from bayescop.results.protocol import Fittable


def reported(model: Fittable, values: np.ndarray, batch: Sequence[str] = ()) -> xr.Dataset:
    """The parameters and what is derived from them, with the dependence first."""
    dataset = model.space.to_dataset(values, batch)
    for name, value in model.derived(model.space.unpack(values)).items():
        like = [x for x in dataset.data_vars.values() if x.shape == np.shape(value)][-1]
        dataset[name] = (like.dims, value)
    return dataset[sorted(dataset.data_vars, key=lambda name: name not in ("theta", "tau"))]


def flattened(model: Fittable, dataset: xr.Dataset, batch: int = 0) -> tuple[list[str], np.ndarray]:
    """The labels of all elements but those fixed at 0, and their values along a last axis."""
    labels, columns = [], []
    for name, variable in dataset.data_vars.items():
        flat = variable.to_numpy().reshape(*variable.shape[:batch], -1)
        parameter = model.space.parameters.get(str(name))
        free = parameter.is_free if parameter else np.ones(flat.shape[-1], bool)
        coords = {dim: variable[dim].to_numpy() for dim in variable.dims[batch:]}
        labels += np.array(element_labels(str(name), coords.values()))[free].tolist()
        columns.append(flat[..., free])
    return labels, np.concatenate(columns, axis=-1)
