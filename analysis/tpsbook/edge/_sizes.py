"""Tables of edge runs as the core sees them."""

import pandas as pd

from tpsbook import tables
from tpsbook._core.edge import files
from tpsbook._core.edge.files import SIZES as SIZES
from tpsbook._core.edge.work import work
from tpsbook.catalog import Catalog, load

SYSTEM = tables.SYSTEM["edge"]


def with_sizes(runs: pd.DataFrame, catalog: Catalog | None = None) -> pd.DataFrame:
    """The edge table with `params_b`, `active_params_b` and `size_gb` filled where missing.

    A model is dense unless the catalog or its name (30B-A3B) says otherwise. What cannot be
    worked out stays missing.

    >>> runs = pd.DataFrame({"model": "Llama-3.2-1B", "precision": ["bf16", "w4a16"]})
    >>> with_sizes(runs).size_gb.round(2).tolist()
    [2.47, 1.03]
    """
    return described(runs, catalog).drop(columns=["stored", "listed", "mixture"])


def described(runs: pd.DataFrame, catalog: Catalog | None) -> pd.DataFrame:
    """The sized runs, each with its model as `stored`, its device as `listed`, and `mixture`."""
    runs = tables.validate(runs, "edge")
    named = runs[["model", "precision", "engine", "device", *SIZES]].to_dict("records")
    types = dict.fromkeys(SIZES, float) | {"precision": "str", "mixture": bool}
    found = pd.DataFrame(
        files.described(named, catalog or load()), runs.index, [*types, "stored", "listed"]
    )
    return runs.assign(**found.astype(types))


def with_work(runs: pd.DataFrame) -> pd.DataFrame:
    """Described runs, with each one's work for a token."""
    counted = pd.DataFrame(vars(work(runs.to_dict("records"))), runs.index)
    return pd.concat([runs.drop(columns=counted.columns, errors="ignore"), counted], axis=1)


def datasheet(rows: pd.DataFrame, field: str) -> pd.Series:
    """One figure of each described row's device, missing where the catalog lacks it."""
    return pd.Series([getattr(sheet, field) for sheet in rows.listed], rows.index, dtype=float)


def setups(runs: pd.DataFrame, settings: list[str] | None = None) -> pd.Series:
    """Each row's settings in words, "n_gpu_layers=20, threads=4"; empty if it has none."""
    plain = runs.drop(columns="own_settings", errors="ignore")
    return tables.with_settings(plain, "edge", settings).own_settings.fillna("")
