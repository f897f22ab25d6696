"""Selects variables by path. Every variable has one, such as `q/torso/dense/kernel`, and a scope matches paths."""

from __future__ import annotations

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rlkit.errors import ScopeError, SettingError
from rlkit.system.internals import tracked_layers

if TYPE_CHECKING:
    from keras.layers import Layer

Scope = str | re.Pattern[str] | None
Variable = Any  # of Keras or TensorFlow, neither of which has type annotations


def scope_vars(owner: Any, scope: Scope = None, trainable_only: bool = False) -> dict[str, Variable]:
    """Returns the variables under a scope, by their full paths.

    Args:
        owner: An agent, a Keras model, or a dict from paths to variables.
        scope: Text that matches whole segments from the start of a path, such as `q/torso`. In it, `*` matches
            within one segment and `**` across any number. A compiled pattern, or text that begins with `re:`, is a
            regular expression that is searched for anywhere in the path. None selects everything.
        trainable_only: Whether to leave out statistics, target networks and frozen variables.

    Raises:
        ScopeError: If no path matches. The message names the nearest paths.
    """
    if not isinstance(scope, str | re.Pattern | None):
        raise ScopeError(f"A scope is text or a compiled pattern, but this is {scope!r:.80}. Pass one at a time.")
    variables = _variables(owner)
    chosen = {path: variables[path] for path in variables if _matcher(scope).search(path)}
    if not chosen:
        raise ScopeError(f"No variable is in the scope {_text(scope)}. {_nearest(scope, variables)}")
    if trainable_only:
        return {path: variable for path, variable in chosen.items() if getattr(variable, "trainable", True)}
    return chosen


def scope_var(owner: Any, scope: Scope) -> Variable:
    """Returns the one variable under a scope.

    Args:
        owner: An agent, a Keras model, or a dict from paths to variables.
        scope: A scope as for `scope_vars`.

    Raises:
        ScopeError: If the scope holds no variable, or several.
    """
    variables = scope_vars(owner, scope)
    if len(variables) > 1:
        raise ScopeError(
            f"The scope {_text(scope)} holds {len(variables)} variables, not one. "
            f"Name one of {', '.join(list(variables)[:8])}{', ...' if len(variables) > 8 else '.'}"
        )
    return next(iter(variables.values()))


def sync_vars(owner: Any, source: Scope, target: Scope, tau: float = 1.0) -> None:
    """Copies or Polyak-averages the variables of one scope into another: target ← target + τ · (source − target).

    Variables are paired by the part of their path that follows the scope. Statistics and frozen variables move too,
    and integer variables are always copied. It also works inside compiled code.

    Args:
        owner: An agent, a Keras model, or a dict from paths to variables.
        source: The scope to read, as for `scope_vars`.
        target: The scope to write. It must hold variables of the same names and shapes.
        tau: τ, from 0 to 1. With 1, the variables are copied.

    Raises:
        ScopeError: If the variables cannot be paired. Nothing has been assigned then.
    """
    if not 0 <= tau <= 1:
        raise SettingError(f"tau is {tau}, but must be between 0 and 1.")
    sources, targets = _by_rest(owner, source), _by_rest(owner, target)
    for rest in sources | targets:
        shapes = [tuple(side[rest].shape) if rest in side else "missing" for side in (sources, targets)]
        if shapes[0] != shapes[1]:
            raise ScopeError(
                f"Cannot sync: {rest} is {shapes[0]} under {_text(source)} and {shapes[1]} under "
                f"{_text(target)}. Choose scopes that hold the same layers."
            )
    for rest, variable in targets.items():
        if tau == 1 or "float" not in str(variable.dtype):
            variable.assign(sources[rest])
        else:
            variable.assign_add(tau * (sources[rest] - variable))


def any_scope_vars(owner: Any, scopes: Iterable[Scope]) -> dict[str, Variable]:
    """Returns the variables of `owner` under any of the `scopes`, by path. Each scope must match a variable."""
    return {path: variable for scope in scopes for path, variable in scope_vars(owner, scope).items()}


def rest_of_path(path: str, scope: Scope) -> str | None:
    """Returns the part of `path` that follows the match of `scope`, or None if it does not match."""
    match = _matcher(scope).search(path)
    return None if match is None else path[match.end() :].lstrip("/")


def scope_layers(model: Layer) -> dict[str, Layer]:
    """Returns the layers of a Keras `model` at every depth, by path. A layer that is used twice keeps its first path.

    Keras numbers unnamed layers across the whole process, so a name such as `dense_7` depends on what was built
    before. It is replaced by the attribute that holds the layer, or else by `dense`, `dense.1` and so on, counted
    within the parent.
    """
    from keras.layers import InputLayer
    from keras.models import Model

    found: dict[str, Layer] = {}
    seen = {id(model)}

    def visit(parent: Layer, prefix: str) -> None:
        held = list(_layer_attributes(parent))
        attribute_names: dict[int, str] = {}
        for key, layer in held:
            if not key.startswith("_"):
                attribute_names.setdefault(id(layer), key)
        children = parent.layers if isinstance(parent, Model) else tracked_layers(parent) + [x for _, x in held]
        counts: Counter[str] = Counter()
        for layer in children:
            if id(layer) in seen or isinstance(layer, InputLayer):
                continue
            seen.add(id(layer))
            name = layer.name
            if stem := _automatic_stem(name, type(layer).__name__):
                name = attribute_names.get(id(layer), stem)
            path = prefix + _numbered(name, counts)
            found[path] = layer
            visit(layer, f"{path}/")

    visit(model, "")
    return found


def _variables(owner: Any) -> Mapping[str, Variable]:
    if isinstance(owner, Mapping):
        return owner
    if hasattr(owner, "variables_by_path"):
        return dict(owner.variables_by_path())
    if hasattr(owner, "built"):
        return _keras_variables(owner)
    raise ScopeError(f"Expected an agent, a Keras model or a dict by path, but received {owner!r:.80}.")


def _keras_variables(model: Layer) -> dict[str, Variable]:
    layers = {"": model} | {f"{path}/": layer for path, layer in scope_layers(model).items()}
    # A layer lists its children's weights too, so a weight belongs to the innermost layer that lists it.
    owners: dict[int, str] = {}
    for prefix, layer in layers.items():
        for weight in layer.weights:
            if prefix.startswith(owners.get(id(weight), "")):
                owners[id(weight)] = prefix
    variables = {}
    for prefix, layer in layers.items():
        counts: Counter[str] = Counter()
        for weight in layer.weights:
            if owners[id(weight)] == prefix:
                name = _automatic_stem(weight.name, "variable") or weight.name
                variables[prefix + _numbered(name, counts)] = weight
    return variables


def _layer_attributes(parent: Layer) -> Iterator[tuple[str, Layer]]:
    """Yields each layer that an attribute holds, with a name such as `first`, `blocks.0` or `heads.value`."""
    from keras.layers import Layer

    def walk(name: str, value: object) -> Iterator[tuple[str, Layer]]:
        if isinstance(value, Layer):
            yield name.replace("/", "."), value
        elif isinstance(value, list | tuple | dict) and not name.startswith("_"):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk(f"{name}.{key}", item)

    for name, value in vars(parent).items():
        yield from walk(name, value)


def _automatic_stem(name: str, class_name: str) -> str | None:
    """Returns `dense` for a name such as `dense_7` that Keras made from the class's name, and otherwise None."""
    stem = re.sub(r"_\d+$", "", name)
    return stem if stem.replace("_", "") == class_name.lower().replace("_", "") else None


def _numbered(name: str, counts: Counter[str]) -> str:
    """Makes a name unique among those in `counts`: `dense`, then `dense.1`, and so on."""
    counts[name] += 1
    return name if counts[name] == 1 else _numbered(f"{name}.{counts[name] - 1}", counts)


@functools.lru_cache(maxsize=256)
def _matcher(scope: Scope) -> re.Pattern[str]:
    if isinstance(scope, re.Pattern):
        return scope
    if not scope:
        return re.compile("")
    if scope.startswith("re:"):
        try:
            return re.compile(scope[3:])
        except re.error as error:
            raise ScopeError(f"The scope {scope!r} is not a valid regular expression: {error}.") from None
    pattern = ""
    for segment in scope.strip("/").split("/"):
        if segment == "**":
            pattern += "(?:[^/]+(?:/|$))*?"  # any number of whole segments, and as few as will do
        else:
            pattern += re.escape(segment).replace(r"\*\*", ".*").replace(r"\*", "[^/]*") + "(?:/|$)"
    return re.compile(f"^{pattern}")


def _by_rest(owner: Any, scope: Scope) -> dict[str, Variable]:
    """Returns the variables under a scope, by the part of their path that follows it."""
    variables = scope_vars(owner, scope)
    by_rest = {rest_of_path(path, scope) or "": variable for path, variable in variables.items()}
    if len(by_rest) < len(variables):
        raise ScopeError(f"The scope {_text(scope)} matches several networks. Sync them one at a time.")
    return by_rest


def _text(scope: Scope) -> str:
    return repr(scope.pattern if isinstance(scope, re.Pattern) else scope)


def _nearest(scope: Scope, paths: Iterable[str]) -> str:
    """Returns a sentence that names the scopes most like one that matched nothing."""
    segments = [path.split("/") for path in paths]
    if not segments:
        return "There are no variables at all: build the model first."
    wanted = _text(scope)[1:-1]
    scopes = {"/".join(parts[:depth]) for parts in segments for depth in range(1, len(parts) + 1)}
    close = sorted(name for name in scopes if name.endswith(f"/{wanted}"))[:5]
    return f"The nearest paths are {', '.join(close or difflib.get_close_matches(wanted, scopes, 5, 0))}."
