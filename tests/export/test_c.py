"""The C export: generated spaces and networks under strict compilers, and what the header promises."""

import re
import shutil
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rlkit
from rlkit.envs.spaces import describe
from rlkit.export.c.program import compile_policy
from rlkit.export.c.source import to_c
from rlkit.networks.description import KINDS, Network, read_layer
from rlkit.networks.layers import Activation
from rlkit.policy import heads
from rlkit.policy.spec import PolicySpec
from rlkit.spaces.actions import BoxActions, NestedActions, action_encoder_for
from rlkit.spaces.leaves import entry_name, entry_values
from rlkit.spaces.observations import Encoder
from rlkit.spaces.settings import Reading

pytestmark = pytest.mark.skipif(not (shutil.which("cc") and shutil.which("c++")), reason="there is no C compiler")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wconversion", "-Wshadow", "-Wdouble-promotion"]
SANITISED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
CORTEX_M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-std=c99"]
AWKWARD = ["*/ #error", "/*", "a??/", "back\\", "line\nbreak", "größe", "速度", "int", "i", "size", "a b", "a-b", "1st"]


def make_policy(observed, acted, head="categorical", on_images=(), on_vectors=(), normalised=True, env=None):
    """Returns a policy with random weights, and a value head with a GRU of its own. It needs no TensorFlow."""
    rng = np.random.default_rng(0)
    far = [x for x in Encoder(describe(observed)).leaves if x.space["dtype"] == "float64"]
    origins = {entry_name(x.path): [x.space["low"][0]] * int(np.prod(x.shape)) for x in far}
    encoder, actions = Encoder(describe(observed)), action_encoder_for(describe(acted))
    tables, features = [], []
    for name, shape in encoder.shapes.items():
        branch = list(on_images) if len(shape) == 3 else []
        if name == "index":
            branch = [{"kind": "embedding", "values": encoder.vocabulary, "units": 2}]
        for number, table in enumerate(branch):
            tables.append(table | {"name": f"torso/{name}{number}/x", "inputs": [name]})
            name = tables[-1]["name"]
        features.append(name)
    tables.append({"kind": "gru", "name": "value", "units": 1, "inputs": features})
    tables.append({"kind": "dense", "name": "join", "units": 11, "inputs": features})
    tables += [table | {"name": f"torso/{AWKWARD[number]}"} for number, table in enumerate(on_vectors)]
    last = {"inputs": [tables[-1]["name"]]}
    if isinstance(actions, NestedActions):
        made, widths = heads.Joint(0, bool(actions.choices), bool(actions.dimensions)), actions.output_widths
    else:
        made = heads.HEADS["q" if head in ("mean", "expectation") else head]()
        widths = dict.fromkeys(made.needs, actions.width)
    for name, width in widths.items():
        if name == "log_std":
            tables.append({"kind": "constant", "name": name, "units": width})
        elif head in ("mean", "expectation") and name == "q":
            tables.append({"kind": "dense", "name": "head", "units": 3 * width + 3, **last})
            tables.append({"kind": "dueling", "name": "dueling", "size": 3})
            tables.append({"kind": head, "name": name, "size" if head == "mean" else "atoms": 3})
        else:
            tables.append({"kind": "dense", "name": name, "units": width, **last})
    network = Network(encoder.shapes, map(read_layer, tables), {name: name for name in [*widths, "value"]})
    spec = PolicySpec(
        AWKWARD[0], describe(observed), describe(acted), Reading(obs_origin=origins), network, made, env or {}
    )
    policy = rlkit.Policy(spec)
    for path, weight in policy.weights.items():
        spread = 0.5 if weight.ndim == 1 else (weight.size / weight.shape[-1]) ** -0.5
        weight[...] = rng.uniform(1, 2, weight.shape) if "variance" in path else rng.normal(0, spread, weight.shape)
    for name, shape in encoder.shapes.items():
        if normalised and name != "index":
            policy.model.statistics[f"{name}/shift"] = np.float32(rng.uniform(0, 1, shape))
            scale = rng.uniform(0.5, 3, shape[-1]) * encoder.inputs[name].scale
            policy.model.statistics[f"{name}/scale"] = np.float32(np.broadcast_to(scale, shape))
    return policy


def layer(kind, **arguments):
    activation = st.sampled_from(typing.get_args(Activation))
    return st.fixed_dictionaries({"kind": st.just(kind), "activation": activation, **arguments})


def nested(leaves):
    def containers(inner):
        dicts = st.dictionaries(st.sampled_from(AWKWARD), inner, min_size=1, max_size=3).map(spaces.Dict)
        return dicts | st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)

    return leaves | containers(leaves) | containers(leaves | containers(leaves))


widths, sides = st.sampled_from([1, 3, 8, 19]), st.integers(1, 3)
window = {"stride": st.integers(1, 2), "padding": st.sampled_from(["valid", "same"])}
anywhere = st.one_of(*map(layer, ("layer_norm", "rms_norm", "batch_norm", "dropout", "add", "residual")))
on_images = layer("conv", filters=widths, kernel=sides, **window) | layer("max_pool", size=sides, **window)
on_images |= layer("average_pool", size=sides, **window) | anywhere
on_vectors = layer("dense", units=widths) | layer("gru", units=widths) | layer("flatten") | layer("append") | anywhere
DISCRETE = [
    spaces.Discrete(3),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [1, 4]], start=[[5, 0], [-1, 0]]),
    spaces.MultiBinary(3),
]
BOXES = [
    spaces.Box(-2, 2, ()),
    spaces.Box(np.float32([[0, -0.01], [-1, 2]]), np.float32([[5, 0.01], [1, 2]])),
    spaces.Box(np.float32([-np.inf, 0, -np.inf]), np.float32([np.inf, np.inf, 1])),
    spaces.Box(-3, 9, (2,), np.int64),
]
OBSERVED = [
    *DISCRETE,
    *BOXES,
    spaces.Discrete(3, start=2**30),
    spaces.MultiDiscrete([100, 3], start=[10, -1]),
    spaces.Box(1.7e9, 1.7e9 + 2, (2,), np.float64),
    spaces.Box(0, 255, (8, 7, 3), np.uint8),
    spaces.Box(0, 255, (2, 7, 9), np.uint8),
    spaces.Box(-1, 1, (2, 7, 8, 2)),
    spaces.Box(0, 1, (16, 17)),
]


@st.composite
def policies(draw):
    observed, acted = draw(nested(st.sampled_from(OBSERVED))), draw(nested(st.sampled_from(DISCRETE + BOXES)))
    is_box = isinstance(action_encoder_for(describe(acted)), BoxActions)
    kinds = ["gaussian", "squashed", "deterministic"] if is_box else ["q", "categorical", "mean", "expectation"]
    torso = draw(st.lists(on_images, max_size=2)), draw(st.lists(on_vectors, max_size=4))
    return make_policy(observed, acted, draw(st.sampled_from(kinds)), *torso, draw(st.booleans())), observed


SAME = {"size": 3, "stride": 2, "padding": "same"}
EVERY_LAYER = (
    [
        {"kind": "conv", "filters": 9, "kernel": 4, "padding": "same", "activation": "elu"},
        *({"kind": kind} for kind in ("batch_norm", "residual", "layer_norm")),
        {"kind": "average_pool", **SAME},
        {"kind": "max_pool", **SAME},
    ],
    [
        {"kind": "gru", "units": 3, "activation": "silu"},
        {"kind": "append", "activation": "leaky_relu"},
        {"kind": "residual", "activation": "tanh"},
        {"kind": "dropout", "activation": "sigmoid"},
        {"kind": "flatten"},
        {"kind": "gru", "units": 8},
    ],
)
EVERY_SPACE = spaces.Dict({key: spaces.Tuple(OBSERVED[i :: len(AWKWARD)]) for i, key in enumerate(AWKWARD)})
EVERY_PART = spaces.Dict(dict(zip(reversed(AWKWARD), DISCRETE + BOXES)))
EXAMPLES = [
    (make_policy(EVERY_SPACE, EVERY_PART, "joint", *EVERY_LAYER), EVERY_SPACE),
    *((make_policy(BOXES[2], DISCRETE[1], head), BOXES[2]) for head in ("mean", "expectation")),
    (make_policy(OBSERVED[11], BOXES[1], "squashed", normalised=False), OBSERVED[11]),
]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def macros(header):
    return {name: int(value) for name, value in re.findall(r"^#define POLICY_(\w+) (\d+)$", header, re.M)}


def test_the_examples_hold_every_kind_of_layer():
    used = {x.kind for policy, _ in EXAMPLES for x in policy.model.network.layers}
    of_sets = {"attention", "pool", "slots"}  # whose C the tests of sets run
    assert KINDS.keys() - used == {"keras", "residual"} | of_sets  # a residual block is expanded into others


@settings(max_examples=14)
@given(policies())
@example(EXAMPLES[0])
@example(EXAMPLES[1])
@example(EXAMPLES[2])
@example(EXAMPLES[3])
def test_strict_and_sanitised_c_gives_the_policys_actions(case):
    policy, observed = case
    written, rng = to_c(policy.model, "policy"), np.random.default_rng(0)
    interface, batches = written.interface, batch_space(observed, 12)
    batches.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        exported = compile_policy(written, Path(folder), [*STRICT, *SANITISED])
        run("c++", "-std=c++11", *STRICT, "-fsyntax-only", "-x", "c++", "policy.c", cwd=folder)
        state, theirs = None, np.zeros((12, len(interface.state_columns)), np.float32)
        for step in range(3):
            batch = batches.sample()
            inputs = {name: entry_values(entry.leaf.path, batch) for name, entry in interface.entries.items()}
            if interface.mask_size and step:
                inputs["mask"] = rng.random((12, interface.mask_size)) < 0.5
            found = exported.run(inputs | ({"state": theirs} if theirs.size else {}))
            actions, state = policy.act_batch(batch, state, mask=inputs.get("mask"))
            for name, member in interface.members.items():
                np.testing.assert_allclose(found[name], entry_values(member.part.path, actions), 1e-3, 1e-3)
            theirs = found["next_state"]
            np.testing.assert_allclose(theirs, state[:, 1:], atol=1e-3)  # the value's GRU is left out
        for wrong in (np.nan, np.inf, -3e38, 1e9):  # the sanitisers see any access beyond an array
            found = exported.run(
                {name: np.full(np.shape(inputs[name]), wrong) for name in interface.entries}
                | ({"state": theirs} if theirs.size else {})
            )
            for name, member in interface.members.items():
                if member.part.is_discrete:
                    member.part.encoder.encode(found[name][0])  # which refuses an action outside the space


@pytest.mark.skipif(not shutil.which(CORTEX_M4[0]), reason="there is no cross-compiler")
@settings(max_examples=5)
@given(policies(), st.sampled_from(["-Os", "-O2"]))
@example(EXAMPLES[0], "-O2")
@example(EXAMPLES[2], "-Os")
def test_it_fits_the_headers_figures_on_a_cortex_m4(case, level):
    written = to_c(case[0].model, "policy")
    Path("policy.c").write_text(written.source)
    Path("policy.h").write_text(written.header)
    run(*CORTEX_M4, *STRICT, level, "-fcallgraph-info=su", "-c", "policy.c")
    flash, data, zeroed = map(int, run("arm-none-eabi-size", "policy.o").splitlines()[1].split()[:3])
    graph = Path("policy.ci").read_text()
    frames = {name: int(size) for name, size in re.findall(r'title: "(\S+)" label: ".*?(\d+) bytes \(static\)', graph)}
    calls = re.findall(r'sourcename: "(\S+)" targetname: "(\S+)"', graph)

    def deepest(name):
        return frames.get(name, 0) + max((deepest(callee) for caller, callee in calls if caller == name), default=0)

    promised = macros(written.header)
    assert data == zeroed == 0 and "dynamic" not in graph
    assert flash <= promised["FLASH_BYTES"] <= 1.5 * flash + 3000
    assert frames["policy_act"] <= deepest("policy_act") <= promised["STACK_BYTES"] <= deepest("policy_act") + 1000
    needed = {name for name in run("arm-none-eabi-nm", "-uj", "policy.o").split() if not name.startswith("__aeabi_")}
    assert needed <= {"expf", "sqrtf", "rintf", "copysignf", "memcpy", "memmove", "memset"}


def test_two_policies_link_into_a_cpp_program_and_stack_their_own_frames():
    stacked = gym.wrappers.FrameStackObservation(gym.make("CartPole-v1"), 3)
    first = make_policy(stacked.observation_space, spaces.Box(-9, 9, (1,)), "gaussian", env=stacking(3))
    second = make_policy(spaces.Discrete(5), spaces.Dict({"class": DISCRETE[1], "Left arm": BOXES[0]}))
    rlkit.export_policy(first, "2nd try.c")
    rlkit.export_policy(second, "Arm-v2.c")
    Path("main.cpp").write_text("""
        #include <cstdio>
        #include "2nd try.h"
        #include "Arm-v2.h"
        int main() {
            float frame[POLICY_2ND_TRY_FRAME_SIZE], observation[POLICY_2ND_TRY_OBSERVATION_SIZE], push, cell = 3;
            for (int step; std::scanf("%d %f %f %f %f", &step, frame, frame + 1, frame + 2, frame + 3) == 5;) {
                policy_2nd_try_push_frame(frame, step == 0, observation);
                policy_2nd_try_act(observation, nullptr, nullptr, &push);
                std::printf("%f ", push);
            }
            arm_v2_action action;
            arm_v2_act(&cell, nullptr, nullptr, &action);
            std::printf("%d %f", action.class_2, action.left_arm);
        }
    """)
    run("cc", "-O2", *STRICT, "-c", "2nd try.c", "Arm-v2.c")
    run("c++", "main.cpp", "2nd try.o", "Arm-v2.o", "-o", "both")
    lines, expected = [], []
    for step in [0, 1, 2, 3, 0, 1]:
        obs = (stacked.step(1) if step else stacked.reset(seed=len(lines)))[0]
        lines.append(f"{step} {' '.join(map(str, obs[-1]))}")
        expected.append(first.act(obs)[0])
    expected += [second.act(3)["class"], second.act(3)["Left arm"]]
    np.testing.assert_allclose(np.float64(run("./both", input="\n".join(lines)).split()), expected, atol=1e-4)


def stacking(frames):
    return {"wrapping": {"frame_stack": frames}, "stacked": True}


@pytest.mark.parametrize("frames", [(), (2,)])
def test_the_observations_mask_applies_unless_another_is_given(frames):
    observed = spaces.Dict(action_mask=spaces.Box(0, 2, (*frames, 3), np.int8), x=spaces.Box(-1, 1, (*frames, 2)))
    policy = make_policy(observed, spaces.Discrete(3), env=stacking(2) if frames else None)
    exported, batches = compile_policy(to_c(policy.model, "policy"), Path.cwd(), STRICT), batch_space(observed, 64)
    batches.seed(0)
    batch, mask = batches.sample(), np.tile([False, True, False], (64, 1))
    inputs = {f"observation_{key}": x for key, x in batch.items()}
    assert exported.run(inputs)["action"].tolist() == policy.act_batch(batch)[0].tolist()
    assert set(exported.run(inputs)["action"]) == {0, 1, 2}
    assert set(exported.run(inputs | {"mask": mask})["action"]) == {1}


def test_users_text_stays_within_comments():
    env = {"id": "".join(AWKWARD) + "*\\\n/ MARK", "wrapping": {"wrappers": ["*/ MARK /*"]}}
    observed = spaces.Dict({f"{text} MARK {text}": spaces.Discrete(2) for text in AWKWARD})
    rlkit.export_policy(make_policy(observed, observed, on_vectors=[{"kind": "rms_norm"}] * 7, env=env), "policy.c")
    assert Path("policy.h").read_text("ascii").count(" MARK") > 3 * len(AWKWARD)
    assert not re.search(r"\bMARK\b|#error", run("cc", "-std=c99", *STRICT, "-E", "policy.c"))


def test_the_source_holds_only_what_the_action_needs(case):
    for name, absent in {"ppo": ["value/", "expf", "convolve"], "gru": ["value/", "log_std", "best_option"]}.items():
        source = rlkit.export_policy(case(name).policy, f"{name}.c").read_text()
        assert "policy/" in source and not any(word in source for word in absent)


def test_the_command_needs_only_the_light_install(case):
    case("conv").policy.save("policy.safetensors")
    absent = ["tensorflow", "keras", "gymnasium", "psutil", "scipy", "rich", "loky", "filelock", "threadpoolctl"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from rlkit.cli import main; sys.exit(main())"
    assert run(sys.executable, "-c", script, "export", "policy.safetensors", "out/policy.c") == "out/policy.c\n"
    assert sorted(path.name for path in Path("out").iterdir()) == ["policy.c", "policy.h"]


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("torso", "policy.c", "Keras torso.* layers in place of torso"),
        ("mlp", "taken.c", "taken.h already exists"),
        ("mlp", 'a"b.c', "Use ASCII letters"),
        ("mlp", "policy.h", "Use ASCII letters"),
    ],
)
def test_mistakes_are_refused_and_write_nothing(case, name, file, message):
    Path("taken.h").write_text("mine")
    with pytest.raises(rlkit.Error, match=message):
        rlkit.export_policy(case(name).policy, file, "c")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_tanh_is_as_close_as_its_comment_says():
    x = np.float32(np.concatenate([np.linspace(-12, 12, 20_001), [1e-20, -1e30, 1e30]]))[:, None]
    policy = make_policy(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,)), "squashed", normalised=False)
    for path, weight in policy.weights.items():
        weight[...] = 0
        weight.flat[0] = path.endswith("kernel")
    found = compile_policy(to_c(policy.model, "policy"), Path.cwd(), ["-O2"]).run({"observation": x})["action"]
    assert np.abs(found - np.tanh(np.float64(x))).max() < 5e-7
