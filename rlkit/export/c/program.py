"""This module compiles a policy in C into a small program, through which Python can run it."""

from __future__ import annotations

import functools
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlkit.export.c.interface import Interface
from rlkit.export.c.source import CPolicy
from rlkit.export.check import Exported, Mismatch, NoRuntime
from rlkit.spaces.observations import Arrays

# $CC is not among them, since in a firmware project it makes programs for another machine.
_COMPILERS = ("cc", "gcc", "clang")
_MAIN = """\
#include <stdio.h>
#include <stdlib.h>
#ifdef __linux__
#include <sys/resource.h>
#endif
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif
#include "{stem}.h"

/* Acts on each record of its input. With an argument, a record has a mask. */
int main(int count, char **arguments) {{
    const size_t numbers = {PREFIX}_OBSERVATION_SIZE, actions = {PREFIX}_ACTION_SIZE;
    const size_t flags = count > 1 ? {PREFIX}_MASK_SIZE : 0, units = {PREFIX}_STATE_SIZE;
    {number} *observation = ({number} *)malloc(numbers * sizeof *observation);
    uint8_t *mask = flags ? (uint8_t *)malloc(flags) : NULL;
    float *state = units ? (float *)malloc(units * sizeof *state) : NULL;
    {prefix}_action *action = ({prefix}_action *)malloc(actions * sizeof *action);
#ifdef __linux__
    struct rlimit stack; /* large images need more than the usual limit */
    getrlimit(RLIMIT_STACK, &stack);
    stack.rlim_cur = stack.rlim_max;
    setrlimit(RLIMIT_STACK, &stack);
#endif
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
    (void)arguments;
    while (fread(observation, sizeof *observation, numbers, stdin) == numbers) {{
        if (mask && fread(mask, 1, flags, stdin) != flags)
            return 1;
        if (state && fread(state, sizeof *state, units, stdin) != units)
            return 1;
        {prefix}_act(observation, mask, state, action);
        fwrite(action, sizeof *action, actions, stdout);
        if (state)
            fwrite(state, sizeof *state, units, stdout);
    }}
    free(observation);
    free(mask);
    free(state);
    free(action);
    return 0;
}}
"""


def compile_policy(policy: CPolicy, folder: Path, flags: Sequence[str] = ("-O1",)) -> Exported:
    """Compiles the `policy` in an empty `folder`, and returns it ready to run for as long as that folder lasts.

    Raises:
        NoRuntime: If this machine cannot compile and run C.
        Mismatch: If it can, but not this policy.
    """
    compiler = next(filter(None, map(shutil.which, _COMPILERS)), None)
    if compiler is None:
        raise NoRuntime(f"this machine has no C compiler ({', '.join(_COMPILERS)})")
    interface, program = policy.interface, folder / "act.exe"
    names = {"stem": interface.stem, "prefix": interface.prefix, "PREFIX": interface.prefix.upper()}
    (folder / f"{interface.stem}.h").write_text(policy.header, "ascii")
    (folder / "policy.c").write_text(policy.source, "ascii")
    (folder / "main.c").write_text(_MAIN.format(number=interface.number, **names), "ascii")
    command = [compiler, "-std=c99", *flags, "policy.c", "main.c", "-lm", "-o", program.name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        _check_compiler_works(compiler, folder)
        raise Mismatch(f"it does not compile ({done.stderr.strip()[:1000]})")
    return Exported(functools.partial(_run, program, interface), interface.state_columns)


def _check_compiler_works(compiler: str, folder: Path) -> None:
    """Tells a fault in the policy from a compiler that lacks its headers or libraries."""
    (folder / "empty.c").write_text("#include <math.h>\n#include <stdio.h>\nint main(void) { return 0; }\n")
    if subprocess.run([compiler, "empty.c", "-lm"], cwd=folder, capture_output=True).returncode:
        raise NoRuntime(f"{compiler} cannot compile even an empty program")


def _run(program: Path, interface: Interface, inputs: Arrays) -> Arrays:
    number = np.float32 if interface.number == "float" else np.float64
    fields = [inputs[name].astype(number) for name in interface.entries]
    fields += [inputs[name] for name in ("mask", "state") if name in inputs]
    records = np.concatenate([np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8) for x in fields], axis=1)
    command = [str(program), "masked"] if "mask" in inputs else [str(program)]
    try:
        done = subprocess.run(command, input=records.tobytes(), capture_output=True)
    except OSError as error:
        raise NoRuntime(f"programs in the temporary folder cannot be run ({error.strerror})") from None
    if done.returncode:
        raise Mismatch(f"it ends with the code {done.returncode} ({done.stderr.decode(errors='replace')[:1000]})")
    layout = [
        (name, np.int32 if member.part.is_discrete else np.float32, member.part.encoder.shape)
        for name, member in interface.members.items()
    ]
    layout.append(("next_state", np.float32, (len(interface.state_columns),)))
    results = np.frombuffer(done.stdout, np.dtype(layout))
    return {name: results[name] for name, _, _ in layout}
