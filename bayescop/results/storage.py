"""A fit as one netCDF file: ArviZ's groups, JSON settings, and the data as Arrow bytes. No pickle."""

import io
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from pyarrow import feather

from bayescop.errors import InputError

FORMAT_VERSION = 1


def frame_to_bytes(frame: pd.DataFrame) -> bytes:
    """The columns with their types. One of mixed Python objects is stored as text."""
    frame = frame.infer_objects().reset_index(drop=True)
    for name in frame.columns[frame.dtypes.eq(object)]:
        if pd.api.types.infer_dtype(frame[name]) in ("mixed", "mixed-integer"):
            frame[name] = frame[name].map(str, na_action="ignore")
    buffer = io.BytesIO()
    feather.write_feather(frame, buffer, compression="zstd")
    return buffer.getvalue()


def write(
    path: str | os.PathLike, idata: xr.DataTree, data: pd.DataFrame, record: dict[str, Any]
) -> None:
    """Write beside the target and then rename, so a failed save leaves the old file."""
    tree, path = idata.copy(), Path(path).expanduser().resolve()
    tree["model_data"] = xr.Dataset(
        {"arrow": ("byte", np.frombuffer(frame_to_bytes(data), np.uint8))}
    )
    tree.attrs = tree.attrs | {"bayescop_format": FORMAT_VERSION, "bayescop": json.dumps(record)}
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    with TemporaryDirectory(dir=path.parent, prefix=".saving-") as folder:
        draft = Path(folder, path.name)
        tree.to_netcdf(draft, engine="h5netcdf")
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)


def read(path: str | os.PathLike) -> tuple[xr.DataTree, pd.DataFrame, dict[str, Any]]:
    path = Path(path).expanduser()
    with path.open("rb") as file:
        try:
            with xr.open_datatree(file, engine="h5netcdf", phony_dims="access") as opened:
                _check_version(path, opened.attrs.get("bayescop_format"))
                tree = opened.load()
            data = feather.read_feather(
                pa.BufferReader(tree["model_data/arrow"].to_numpy().tobytes())
            )
            record = json.loads(tree.attrs.pop("bayescop"))
        except InputError:
            raise
        except (OSError, KeyError, ValueError, RuntimeError, pa.ArrowException) as error:
            raise InputError(
                f"{path} is not a whole bayescop fit: it is cut short, damaged, or another kind of file."
            ) from error
    del tree["model_data"], tree.attrs["bayescop_format"]
    return tree, data, record


def _check_version(path: Path, version: int | None) -> None:
    if version is None:
        raise InputError(
            f"{path} was not saved by bayescop. If ArviZ wrote it, use az.from_netcdf."
        )
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this bayescop reads format {FORMAT_VERSION}. "
            "Upgrade bayescop to open it."
        )
