import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlkit
from rlkit.envs.probes import Constant

QUICK = {"recipe": "none", "progress": False, "eval_every": 0, "num_envs": 1, "normalize_obs": False}
REPLAYING = {"warmup": 0, "update_every": 4, "updates": 1, "batch_size": 4, "replay_size": 100, "n_step": 1}
FAMILIES = ("train/", "eval/", "loss/", "speed/", "weights/", "gradients/", "activations/", "sparsity/")


def read(run):
    return EventAccumulator(str(run.path), size_guidance={"histograms": 0, "scalars": 0, "images": 0}).Reload()


def lines(run, name="metrics"):
    return [json.loads(line) for line in (run.path / f"{name}.jsonl").read_text().splitlines()]


def known(**settings):
    """A DQN that never changes. Its torso gives (2, -1, -3, 0.5) before the ReLU, and each Q-value is 3."""
    torso = {"q/online/torso/dense1/kernel": [[2, -1, -3, 0.5]], "q/online/torso/dense1/bias": np.zeros(4)}
    np.savez("w.npz", **torso, **{"q/online/head/kernel": [[1, 1], [1, 1], [1, 1], [2, 2]]})
    fixed = {"hidden": [4], "activation": "relu", "dueling": False, "loss": "squared", "gamma": 0, "lr": 0}
    fixed |= {"init_from": "w.npz", "steps": 24, "histogram_every": 8, "eager": True, "normalize_reward": False}
    return rlkit.train("dqn", Constant, **QUICK | REPLAYING | fixed | {"weight_decay": 0} | settings)


def test_every_kind_holds_the_known_values():
    run = known(summaries="all", clip_norm=1)
    events = read(run)
    expected = {
        "weights/q/online/torso/dense1/kernel": (-3, 2, 4),
        "gradients/q/online/torso/dense1/kernel": (0, 4, 4),  # before clipping
        "activations/q/online/torso/dense1/before": (-3, 2, 16),
        "activations/q/online/torso/dense1/after": (0, 2, 16),
        "loss/td/batch": (2, 2, 4),
    }
    for tag, (least, greatest, count) in expected.items():
        found = [
            (e.step, e.histogram_value.min, e.histogram_value.max, e.histogram_value.num)
            for e in events.Histograms(tag)
        ]
        assert found == [(step, least, greatest, count) for step in (8, 16, 24)], tag
    scalars = {"loss/td": 2, "loss/td/average": 2, "loss/total": 2, "train/q": 3, "train/td_error": 2}
    scalars |= {"gradients/clipped": 1, "train/return": 5, "train/length": 5, "sparsity/q/online/torso/dense1": 0.5}
    for tag, value in scalars.items():
        written = [(line["step"], line[tag]) for line in lines(run) if tag in line]
        assert [event.step for event in events.Scalars(tag)] == [step for step, _ in written]
        assert [events.Scalars(tag)[-1].value, written[-1][1]] == approx([value, value]), tag
    tags = [tag for kind in ("scalars", "histograms") for tag in events.Tags()[kind]]
    assert all(tag.startswith(FAMILIES) and "target" not in tag for tag in tags)
    assert b"histogram_every = 8" in events.Tensors("train/settings")[0].tensor_proto.string_val[0]
    assert lines(run, "episodes") == [{"step": step, "return": 5, "length": 5} for step in (5, 10, 15, 20)]


def test_the_moving_average_runs_over_the_lines():
    written = [line for line in lines(known(lr=0.01)) if "loss/td" in line]
    losses = [line["loss/td"] for line in written]
    assert len(set(losses)) >= 3
    assert written[-1]["loss/td/average"] == approx(np.average(losses, weights=0.9 ** -np.arange(len(losses))))


@pytest.mark.parametrize(
    ("settings", "histograms"),
    [
        ({"summaries": "scalars"}, set()),
        ({"summaries": "losses"}, {"loss/td/batch"}),
        ({"summaries": "weights", "summary_scopes": "q/target/head/bias"}, {"weights/q/target/head/bias"}),
        ({"summaries": "gradients", "summary_scopes": "re:head/k"}, {"gradients/q/online/head/kernel"}),
        (
            {"summaries": "activations", "summary_scopes": "**/head"},
            {"activations/q/online/head/before", "activations/q/online/head/after"},
        ),
    ],
)
def test_kinds_and_scopes_choose_what_is_written(settings, histograms):
    tags = read(known(**settings)).Tags()
    assert set(tags["histograms"]) == histograms
    assert "loss/total" in tags["scalars"]


def test_none_writes_no_events_but_still_the_metrics():
    run = known(summaries="none")
    assert list(run.path.glob("events.*")) == []
    assert lines(run)[-1]["step"] == 24


def test_a_misspelt_scope_is_refused_before_the_folder_is_made(tmp_path):
    with pytest.raises(rlkit.Error, match="nearest paths"):
        known(summary_scopes="q/onlin", out="run")
    assert not (tmp_path / "run").exists()


def pictures(continuous):
    rng = np.random.default_rng(0)
    space = spaces.Dict(view=spaces.Box(0, 255, (8, 8, 3), np.uint8), room=spaces.Discrete(2000, start=5))

    def observe(_):
        return {"view": rng.integers(0, 256, (8, 8, 3), np.uint8), "room": rng.integers(5, 2005)}

    return gym.wrappers.TransformObservation(Constant(continuous), observe, space)


@pytest.mark.parametrize("name", ["dqn", "ddpg", "sac", "a3c", "ppo"])
def test_summaries_never_change_what_is_learnt(name):
    layers = [
        {"name": "conv", "kind": "conv", "filters": 4, "inputs": ["image"], "activation": "relu"},
        {"name": "norm", "kind": "batch_norm"},
        {"name": "dense", "kind": "dense", "units": 4, "inputs": ["norm", "index"]},
        {"name": "drop", "kind": "dropout", "rate": 0.5},
    ]
    settings = QUICK | {"layers": layers, "hidden": [], "embedding_size": 2, "steps": 24, "histogram_every": 8}
    settings |= {"rollout_length": 4, "shared": True} if name in ("a3c", "ppo") else REPLAYING
    settings |= {"ppo": {"epochs": 2}, "sac": {"eager": True}}.get(name, {})
    quiet, loud = (
        rlkit.train(name, lambda: pictures(name in ("ddpg", "sac")), summaries=kind, out=kind, **settings)
        for kind in ("none", "all")
    )
    np.testing.assert_equal(*(run.agent.trainer.get_state()["weights"] for run in (quiet, loud)))
    root = {"dqn": "q/online", "a3c": "policy", "ppo": "policy"}.get(name, "actor/online")
    maps = read(loud).Images(f"activations/{root}/torso/conv/maps")
    assert [(image.step, image.width, image.height) for image in maps] == [(step, 97, 97) for step in (8, 16, 24)]
    assert f"{root}/torso/embedding/embeddings" in (loud.path / "projector_config.pbtxt").read_text()
    labels = next(loud.path.glob("embeddings/*.labels.tsv")).read_text().splitlines()
    assert len(labels) == 2000 and "room" in labels[0] and labels[0].endswith("= 5")
