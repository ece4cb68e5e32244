import pandas as pd
import pytest

from tpsbook import InputError, TooFewRunsError, finetune


@pytest.fixture(scope="module")
def held_out(lora):
    """Absent cells of the grid teach a fit nothing, and get their memory verdicts on the way."""
    cells = finetune.grid(lora).merge(lora, how="left")
    return {
        by: finetune.cross_validate(runs, by)
        .assign(measured=runs["tokens_per_s"])
        .dropna(subset="tokens_per_s")
        for by, runs in {"random": lora, "model": cells, "gpus": lora, "load": lora}.items()
    }


def error(rows, column="tokens_per_s"):
    return (100 * (rows[column] / rows["measured"] - 1).abs()).dropna()


def coverage(rows):
    rows = rows.dropna(subset="measured")
    return rows["measured"].between(rows["tokens_per_s_low"], rows["tokens_per_s_high"]).mean()


@pytest.mark.parametrize(
    ("by", "runs", "median", "mean"),
    [("random", 519, 1.1, 2.2), ("model", 519, 3.65, 5.95), ("gpus", 70, 0.7, 1.3)],
)
def test_held_out_error(held_out, by, runs, median, mean):
    errors = error(held_out[by])
    assert len(errors) == runs
    assert errors.median() <= median
    assert errors.mean() <= mean
    assert errors.mean() < error(held_out[by], "proportional_tokens_per_s").mean()


def test_intervals_cover_held_out_runs(held_out):
    for rows in (held_out["random"], pd.concat(held_out)):
        assert 0.85 <= coverage(rows) <= 0.95
    assert 0.85 <= coverage(held_out["model"]) <= 0.97
    assert coverage(held_out["gpus"]) >= 0.85


def test_intervals_widen_enough_for_lighter_loads_than_any_run(held_out, lora):
    light = held_out["load"]
    assert light.index.equals(lora.query("seq_len * global_batch / gpus < 4096").index)
    assert light["extrapolated"].all()
    assert coverage(light) >= 0.85


def test_memory_with_a_model_held_out(held_out):
    cells = held_out["model"]
    assert len(cells) == 705
    assert (cells["fits_in_memory"] == cells["measured"].notna()).mean() >= 0.95


def test_held_out_runs_cannot_touch_their_predictions(simulate):
    runs = simulate()
    spoiled = runs.assign(tokens_per_s=runs["tokens_per_s"].mask(runs["gpus"] == 8, 1))
    pd.testing.assert_frame_equal(
        *(finetune.cross_validate(each, "gpus") for each in (runs, spoiled))
    )


def test_baselines_scale_by_gpus():
    runs = pd.DataFrame({"gpus": [1, 1, 1, 1, 2, 4], "tokens_per_s": [10, 10, 10, 10, 16, 99]})
    last = finetune.cross_validate(runs.assign(seq_len=512, global_batch=4), "gpus").iloc[-1]
    assert last[["proportional_tokens_per_s", "nearest_tokens_per_s"]].tolist() == pytest.approx(
        [40, 32]
    )


def test_impossible_schemes_are_refused(simulate):
    with pytest.raises(TooFewRunsError, match="too few runs"):
        finetune.cross_validate(simulate(), "model")
    with pytest.raises(InputError, match="Did you mean 'model'"):
        finetune.cross_validate(simulate(), "models")
