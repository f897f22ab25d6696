"""Times one action of a 64x64 PPO policy for CartPole in C, NumPy, ONNX Runtime and LiteRT, and measures each file.

Every side is called from Python on one thread, so the C pays for a foreign call too. It is also timed from C.
"""

from __future__ import annotations

import ctypes
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import rlkit
from rlkit.parts import tf
from rlkit.system.blas import OneBlasThread
from rlkit.system.machine import cpu_name

RESULTS = Path(__file__).parent / "results/exports.json"
OBSERVATIONS, ROUNDS = 2000, 21
ALL_ROWS = """
#include "policy.h"
void act_on_all(const float *rows, int count, policy_action *actions) {
    for (int row = 0; row < count; row++) policy_act(rows + row * POLICY_OBSERVATION_SIZE, 0, 0, actions + row);
}
"""
Side = Callable[[np.ndarray], list[int]]  # from observations [N, 4] to their actions, taken one at a time


def one_at_a_time(act: Callable[[np.ndarray], Any]) -> Side:
    return lambda observations: [int(act(observation)) for observation in observations]


def compiled(policy: rlkit.Policy, folder: Path) -> dict[str, tuple[Side, Path]]:
    rlkit.export_policy(policy, folder / "policy.c")
    (folder / "all.c").write_text(ALL_ROWS)
    for words in ("-O2 -fPIC -c policy.c", "-O2 -fPIC -shared policy.o all.c -o policy.so -lm"):
        subprocess.run(["cc", *words.split()], cwd=folder, check=True)
    library, action = ctypes.CDLL(str(folder / "policy.so")), ctypes.c_int32()

    def act(observation: np.ndarray) -> int:
        library.policy_act(observation.tobytes(), None, None, ctypes.byref(action))
        return action.value

    def act_on_all(observations: np.ndarray) -> list[int]:
        actions = np.zeros(len(observations), np.int32)
        library.act_on_all(observations.ctypes, len(observations), actions.ctypes)
        return actions.tolist()

    return {"C": (act_on_all, folder / "policy.o"), "C, from Python": (one_at_a_time(act), folder / "policy.o")}


def onnx(policy: rlkit.Policy, folder: Path) -> tuple[Side, Path]:
    file, options = rlkit.export_policy(policy, folder / "policy.onnx"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    return one_at_a_time(lambda observation: session.run(["action"], {"observation": observation[None]})[0][0]), file


def litert(policy: rlkit.Policy, folder: Path) -> tuple[Side, Path]:
    file = rlkit.export_policy(policy, folder / "policy.tflite")
    interpreter = tf.lite.Interpreter(str(file), num_threads=1)
    output = interpreter.get_signature_runner().get_output_details()["action"]["index"]
    interpreter.allocate_tensors()
    given = interpreter.get_input_details()[0]["index"]

    def act(observation: np.ndarray) -> Any:
        interpreter.set_tensor(given, observation[None])
        interpreter.invoke()
        return interpreter.get_tensor(output)[0]

    return one_at_a_time(act), file


def measure(folder: Path) -> dict[str, Any]:
    run = rlkit.train("ppo", "CartPole-v1", steps=10_000, hidden=[64, 64], recipe="none", out=folder / "run")
    policy = run.policy
    sides = compiled(policy, folder) | {"NumPy": (one_at_a_time(policy.act), run.path / "best.safetensors")}
    sides |= {"ONNX Runtime": onnx(policy, folder), "LiteRT": litert(policy, folder)}
    observations = np.random.default_rng(0).normal(0, 0.1, (OBSERVATIONS, 4)).astype(np.float32)
    expected = sides["NumPy"][0](observations)
    samples: dict[str, list[float]] = {name: [] for name in sides}
    with OneBlasThread():
        for _ in range(ROUNDS):
            for name, (side, _) in sides.items():
                began = time.perf_counter()
                actions = side(observations)
                samples[name].append((time.perf_counter() - began) / OBSERVATIONS * 1e6)
                if actions != expected or len(set(actions)) < 2:
                    raise SystemExit(f"The actions of {name} do not show that it runs the same policy.")
    return {
        name: {"microseconds": round(statistics.median(samples[name]), 2), "bytes": file.stat().st_size}
        for name, (_, file) in sides.items()
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        results = {"sides": measure(Path(temporary)), "cpu": cpu_name(), "rlkit": rlkit.__version__}
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results["sides"], indent=1))
