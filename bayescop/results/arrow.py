"""A user's frame as Arrow bytes, from which a model reads what it read from the frame."""

import json
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype
from pyarrow import feather

PLAIN = ("boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float", "string")
AS_JSON = b"bayescop_json_columns"


def to_bytes(frame: pd.DataFrame) -> bytes:
    """The columns, without the index."""
    columns, mixed = {}, []
    for name, column in frame.infer_objects().reset_index(drop=True).items():
        if _is_plain(column):
            columns[name] = column
        elif column.dtype == object and all(isinstance(x, str | Real) for x in column.dropna()):
            # Such as durations, with a "." in the rows that no model reads.
            cells = column.where(column.notna(), None)
            columns[name] = [json.dumps(x, default=np.generic.item) for x in cells]
            mixed.append(name)
        else:
            labels = pd.Categorical(column)
            columns[name] = labels if _is_plain(labels.categories) else labels.rename_categories(str)
    table, sink = pa.Table.from_pandas(pd.DataFrame(columns, copy=False)), pa.BufferOutputStream()
    table = table.replace_schema_metadata(table.schema.metadata | {AS_JSON: json.dumps(mixed)})
    feather.write_feather(table, sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def from_bytes(content: bytes) -> pd.DataFrame:
    table = feather.read_table(pa.BufferReader(content))
    table.validate(full=True)
    frame = table.to_pandas()
    for name in json.loads(table.schema.metadata[AS_JSON]):
        frame[name] = pd.Series(map(json.loads, frame[name]), dtype=object)
    return frame


def _is_plain(values: pd.Series | pd.Index) -> bool:
    """Whether Arrow gives them back as they are. Intervals, periods and tuples are only ever labels."""
    return values.dtype.kind in "biufmM" or infer_dtype(values) in PLAIN
