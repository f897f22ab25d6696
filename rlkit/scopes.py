"""Every parameter has a path. Whatever selects parameters does so here."""

from __future__ import annotations

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rlkit.errors import ScopeError, SettingError

Scope = str | re.Pattern[str] | None


def scope_vars(owner: Any, scope: Scope = None, trainable_only: bool = False) -> dict[str, Any]:
    """The variables under `scope`, by full path. `owner` is an agent, a Keras model or a dict by path.

    A scope matches whole segments from the start of a path; `*` matches within one segment and `**` across
    any number. A compiled pattern, or text that begins with `re:`, is searched for. `trainable_only` leaves
    out statistics, target networks and frozen variables.
    """
    if not isinstance(scope, str | re.Pattern | None):
        raise ScopeError(f"A scope is text or a compiled pattern, but this is {scope!r:.80}. Pass one at a time.")
    variables = _variables(owner)
    chosen = {path: variables[path] for path in variables if _matcher(scope).search(path)}
    if not chosen:
        raise ScopeError(f"No variable is in the scope {_text(scope)}. {_nearest(scope, variables)}")
    return {path: v for path, v in chosen.items() if not trainable_only or getattr(v, "trainable", True)}


def scope_var(owner: Any, scope: Scope) -> Any:
    """The one variable under `scope`."""
    variables = scope_vars(owner, scope)
    if len(variables) > 1:
        raise ScopeError(
            f"The scope {_text(scope)} holds {len(variables)} variables, not one. "
            f"Name one of {', '.join(list(variables)[:8])}{', ...' if len(variables) > 8 else '.'}"
        )
    return next(iter(variables.values()))


def sync_vars(owner: Any, source: Scope, target: Scope, tau: float = 1.0) -> None:
    """Moves each variable under `target` by `tau` towards the one with the same rest of path under `source`.

    Statistics and frozen variables move too. A `tau` of 1 copies. It also works inside compiled code.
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


def any_scope_vars(owner: Any, scopes: Iterable[Scope]) -> dict[str, Any]:
    """The variables under any of several scopes, each of which must match."""
    return {path: variable for scope in scopes for path, variable in scope_vars(owner, scope).items()}


def rest_of_path(path: str, scope: Scope) -> str | None:
    """What follows the scope's match in `path`, or None if it does not match."""
    match = _matcher(scope).search(path)
    return None if match is None else path[match.end() :].lstrip("/")


def scope_layers(model: Any) -> dict[str, Any]:
    """A Keras model's layers at every depth, by path. A layer used twice keeps its first path.

    Keras numbers unnamed layers across the whole process, so a name of that form is replaced: by the
    attribute that holds the layer, or else by `dense`, `dense.1`, ... counted within the parent.
    """
    from keras.layers import InputLayer, Layer
    from keras.models import Model

    found: dict[str, Any] = {}
    seen = {id(model)}

    def visit(parent: Any, prefix: str) -> None:
        held = list(_held(vars(parent), Layer))
        attributes = {id(layer): key for key, layer in reversed(held) if not key.startswith("_")}
        listed = parent.layers if isinstance(parent, Model) else [layer for _, layer in held]
        counts: Counter[str] = Counter()
        for layer in listed:
            if id(layer) not in seen and not isinstance(layer, InputLayer):
                seen.add(id(layer))
                stem = _automatic_stem(layer.name, type(layer).__name__)
                name = _numbered(attributes.get(id(layer), stem) if stem else layer.name, counts)
                found[prefix + name] = layer
                visit(layer, f"{prefix}{name}/")

    visit(model, "")
    return found


def _variables(owner: Any) -> Mapping[str, Any]:
    if isinstance(owner, Mapping):
        return owner
    if hasattr(owner, "variables_by_path"):
        return dict(owner.variables_by_path())
    if not hasattr(owner, "built"):
        raise ScopeError(f"Expected an agent, a Keras model or a dict by path, but received {owner!r:.80}.")
    # Layers list their children's weights too, so the last layer to list one is its owner.
    layers = {"": owner} | {f"{path}/": layer for path, layer in scope_layers(owner).items()}
    homes: dict[int, str] = {}
    for prefix, layer in layers.items():
        homes |= {id(v): prefix for v in layer.weights if prefix.startswith(homes.get(id(v), ""))}
    variables = {}
    for prefix, layer in layers.items():
        counts: Counter[str] = Counter()
        for v in layer.weights:
            if homes[id(v)] == prefix:
                variables[prefix + _numbered(_automatic_stem(v.name, "variable") or v.name, counts)] = v
    return variables


def _held(attributes: Mapping[Any, Any], kind: type, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The objects of a kind among attributes, also inside lists and dicts, each with where it is held."""
    for key, value in attributes.items():
        if isinstance(value, kind):
            yield f"{prefix}{key}".replace("/", "."), value
        elif isinstance(value, list | tuple | dict) and (prefix or key == "_layers" or key[0] != "_"):
            items = value if isinstance(value, dict) else dict(enumerate(value))
            yield from _held(items, kind, f"{prefix}{key}.")


def _automatic_stem(name: str, class_name: str) -> str | None:
    stem = re.sub(r"_\d+$", "", name)
    return stem if stem.replace("_", "") == class_name.lower().replace("_", "") else None


def _numbered(name: str, counts: Counter[str]) -> str:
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
        within = re.escape(segment).replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
        pattern += "(?:[^/]+(?:/|$))*?" if segment == "**" else f"{within}(?:/|$)"
    return re.compile(f"^{pattern}")


def _by_rest(owner: Any, scope: Scope) -> dict[str, Any]:
    variables = scope_vars(owner, scope)
    by_rest = {rest_of_path(path, scope) or "": variable for path, variable in variables.items()}
    if len(by_rest) < len(variables):
        raise ScopeError(f"The scope {_text(scope)} matches several networks. Sync them one at a time.")
    return by_rest


def _text(scope: Scope) -> str:
    return repr(scope.pattern if isinstance(scope, re.Pattern) else scope)


def _nearest(scope: Scope, paths: Iterable[str]) -> str:
    segments = [path.split("/") for path in paths]
    if not segments:
        return "There are no variables at all: build the model first."
    wanted = _text(scope)[1:-1]
    scopes = {"/".join(parts[:depth]) for parts in segments for depth in range(1, len(parts) + 1)}
    close = sorted(name for name in scopes if name.endswith(f"/{wanted}"))[:5]
    return f"The nearest paths are {', '.join(close or difflib.get_close_matches(wanted, scopes, 5, 0))}."
