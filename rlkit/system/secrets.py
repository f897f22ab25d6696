"""Finds the secrets in settings, and swaps them for placeholders such as `${RLKIT_SECRET_API_TOKEN}`.

A secret is text that is given under a name such as `api_token` or `password`, or that has the form of a credential.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import json
import re
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

PLACEHOLDER = re.compile(r"\$\{(RLKIT_SECRET_\w+)\}")

_WRAPPER_LISTS = ("wrappers", "train_wrappers")
_SECRET_NAME = re.compile(
    r"(?!(bos|eos|pad|unk|sep|cls|mask|stop)_token)"  # those of a tokenizer
    r".*(token|secret|password|passwd|passphrase|credential|cookie|authorization)s?"
    r"|(.*_)?(auth|bearer|pwd|pass|signature)"
    r"|.*(api|access|private|secret|license|auth|signing|subscription)_?key"
)
_NO_WORD = 8  # characters, from which a secret is not taken to be part of another word by chance
# A command line reads `password=1234` as a number. Its placeholder says so, and it comes back as one.
_SECRET_NUMBER = re.compile(r".*(password|passwd|passcode|api_?key)")
_NUMBER_PLACEHOLDER = re.compile(r"\$\{(RLKIT_SECRET_\w+_AS_NUMBER(_\d+)?)\}")
_RANDOM_KEY = re.compile(r"(?=.*\d)[\w+/=-]{16,}")  # what makes any other `key` a secret
# Each of these finds a `secret` within a text. Where it also finds a `name`, that decides whether it is one.
_WITHIN_TEXT = (
    re.compile(r"://[^\s/:@]*:(?P<secret>[^\s/]+)(?=@)"),  # a URL's password
    re.compile(r"Bearer (?P<secret>[^\s\"']+)"),
    re.compile(r"(?<![\w-])(?P<name>[\w-]+)=(?P<secret>[^\s&;]+)"),  # as in a URL's query
    re.compile(r"(?<![\w-])--(?P<name>[\w-]+) (?P<secret>[^\s-]\S*)"),  # a command line
    re.compile(r'"(?P<name>[\w-]+)": ?"(?P<secret>[^"]+)(?=")'),  # JSON
    re.compile(  # the token of a well-known service
        r"(?<![\w-])(?P<secret>(sk-|hf_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AKIA|eyJ)(?=[\w.-]*[A-Z\d])[\w.-]{16,})"
    ),
)


def without_secrets(value: Any) -> Any:
    """Returns a copy of settings, or of any dicts and lists that hold some, with a placeholder for each secret."""
    return _Finder().hide(value, "")


def secrets_in(value: Any) -> dict[str, str]:
    """Returns what `without_secrets` takes out of `value`, by the names in the placeholders."""
    finder = _Finder()
    finder.hide(value, "")
    return finder.found


def with_secrets(value: Any, secrets: Mapping[str, str]) -> Any:
    """Undoes `without_secrets`. It raises KeyError for the name of a placeholder that is not among the `secrets`."""
    if isinstance(value, dict):
        return {k: with_secrets(x, _escaped(secrets) if k in _WRAPPER_LISTS else secrets) for k, x in value.items()}
    if isinstance(value, list | tuple):
        items = [with_secrets(item, secrets) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if not isinstance(value, str):
        return value
    if number := _NUMBER_PLACEHOLDER.fullmatch(value):
        text = secrets[number[1]]
        return int(text) if text.isdecimal() else text
    unquoted = re.sub(f"'({_NUMBER_PLACEHOLDER.pattern})'", r"\1", value)  # as a wrapper's argument
    return PLACEHOLDER.sub(lambda match: secrets[match[1]], unquoted)


def scrubbed(message: str, settings: Any) -> str:
    """Returns a message, such as an error's, with a placeholder wherever it quotes a secret of the `settings`."""
    for name, secret in sorted(secrets_in(settings).items(), key=lambda pair: -len(pair[1])):  # one may hold another
        spellings = "|".join(map(re.escape, (secret, quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1])))
        pattern = spellings if len(secret) >= _NO_WORD else rf"(?<!\w)({spellings})(?!\w)"
        message = re.sub(pattern, f"${{{name}}}", message)
    return message


class _Finder:
    """A finder walks through settings, and keeps each secret under a name of its own."""

    def __init__(self) -> None:
        self.found: dict[str, str] = {}

    def hide(self, value: Any, name: str) -> Any:
        """Returns the value without its secrets. `name` is what it was given under."""
        if isinstance(value, dict):
            inherits = _SECRET_NAME.fullmatch(_words(name))
            return {key: self.hide(item, name if inherits else str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            names = [before[2:] if _takes_secret(before, item) else name for before, item in zip(["", *value], value)]
            items = list(map(self.hide, value, names))
            return tuple(items) if isinstance(value, tuple) else items
        if type(value) is int and value >= 0 and _SECRET_NUMBER.fullmatch(_words(name)):
            return self._placeholder(f"{name}_as_number", str(value))
        if not isinstance(value, str):
            return value
        if name in _WRAPPER_LISTS:
            with contextlib.suppress(SyntaxError, ValueError):  # such a wrapper is refused where it is applied
                return self._hide_arguments(value)
        if _is_secret(name, value):
            return self._placeholder(name, value)
        for pattern in _WITHIN_TEXT:
            value = pattern.sub(lambda match: self._hide_match(match, name), value)
        return value

    def _hide_match(self, match: re.Match[str], name: str) -> str:
        secret, own_name = match["secret"], match.groupdict().get("name")
        if own_name and not _is_secret(own_name, secret):
            return match[0]
        return match[0].removesuffix(secret) + self._placeholder(own_name or name, secret)

    def _hide_arguments(self, wrapper: str) -> str:
        target, bracket, arguments = wrapper.strip().partition("(")
        call = ast.parse(f"wrapper({arguments}", mode="eval").body if bracket else None
        if not isinstance(call, ast.Call):
            return wrapper
        names = itertools.chain(_parameters(target), itertools.repeat("argument"))
        given = [(name, "", node) for node, name in zip(call.args, names)]
        given += [(str(keyword.arg), f"{keyword.arg}=", keyword.value) for keyword in call.keywords]
        before = [f"{prefix}{ast.literal_eval(node)!r}" for _, prefix, node in given]
        after = [f"{prefix}{self.hide(ast.literal_eval(node), name)!r}" for name, prefix, node in given]
        return wrapper if after == before else f"{target}({', '.join(after)})"

    def _placeholder(self, name: str, secret: str) -> str:
        if PLACEHOLDER.search(secret):
            return secret
        stem = f"RLKIT_SECRET_{_words(name).upper()}"
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        free = next(each for each in names if self.found.get(each, secret) == secret)
        self.found[free] = secret
        return f"${{{free}}}"


def _is_secret(name: str, text: str) -> bool:
    if _SECRET_NAME.fullmatch(_words(name)):
        return bool(text)
    return bool(_words(name).endswith("key") and _RANDOM_KEY.fullmatch(text))


def _takes_secret(flag: Any, word: Any) -> bool:
    """Says whether two neighbours in a list are like `--token` and its value."""
    if not (isinstance(flag, str) and isinstance(word, str)):
        return False
    return flag.startswith("--") and not word.startswith("-") and _is_secret(flag[2:], word)


def _escaped(secrets: Mapping[str, str]) -> dict[str, str]:
    """Returns the secrets as they are written between the quotes of a wrapper's argument."""
    return {name: json.dumps(text, ensure_ascii=False)[1:-1].replace("'", r"\'") for name, text in secrets.items()}


def _words(name: str) -> str:
    """Returns a name such as `X-Api-Key` as `x_api_key`."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower())


def _parameters(wrapper: str) -> list[str]:
    """Returns the names of the parameters of `module:Name` after the environment, if the module is imported."""
    module, _, name = wrapper.strip().rpartition(":")
    try:
        return list(inspect.signature(getattr(sys.modules[module], name)).parameters)[1:]
    except (KeyError, AttributeError, TypeError, ValueError):
        return []
