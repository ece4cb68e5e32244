"""What will run on a device at the speed that the reader needs."""

import pandas as pd

from tpsbook._core.edge.needs import Needs
from tpsbook.edge._model import EdgeModel


def plan(
    model: EdgeModel,
    candidates: pd.DataFrame,
    *,
    device: str | None = None,
    prompt_tokens: int = 512,
    output_tokens: int = 128,
    min_tokens_per_s: float = 5,
    memory_gb: float | None = None,
) -> pd.DataFrame:
    """Each distinct candidate with its predictions, the largest that will do first.

    `candidates` names models and formats, or sizes; a table of runs will serve. `device` moves
    them to that device. A candidate `meets` the need when it fits, within `memory_gb` if that is
    given, and answers at `min_tokens_per_s` with the prompt in its context. `limit` says what
    stops the others ("format", "context", "memory" or "speed"), and `shortfall` by what
    factor. They follow, nearest miss first.

    >>> import tpsbook
    >>> runs = tpsbook.load("pi5-llamacpp")
    >>> plan(tpsbook.edge.fit(runs), runs, min_tokens_per_s=8).model[0]
    'OLMoE-1B-7B-0924'
    """
    needs = Needs(prompt_tokens, output_tokens, min_tokens_per_s, memory_gb)
    lengths = {"prompt_tokens": prompt_tokens, "output_tokens": output_tokens, "depth_tokens": 0}
    configs = model.sized(candidates.assign(**lengths))
    if device is not None:
        moved = ~configs.device.map(lambda name: model.same(device, name)).to_numpy(bool)
        settings = ["engine", "backend", "threads", "flash_attention", *model.settings]
        configs = configs.assign(device=device, **{c: configs[c].mask(moved) for c in settings})
    absent = [name for name in model.settings if name not in candidates]
    configs = configs.drop(columns=absent).drop_duplicates(ignore_index=True)
    table = configs.join(model.predict(configs))
    types = table.dtypes.to_dict() | {"meets": bool, "limit": "str", "shortfall": float}
    rows = needs.ranked(table.to_dict("records"), model.catalog)
    return pd.DataFrame(rows, columns=list(types)).astype(types)
