"""This module collects C99 source: constants, helper functions, and the statements of one function that uses them.

The source also compiles as C++. Only what is used gets written, since compilers warn about the rest.
"""

from __future__ import annotations

import contextlib
import re
import textwrap
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

WIDTH = 120
_LONGEST_QUOTE = 200
_TYPES = {"float32": "float", "float64": "double", "int32": "int32_t"}
_SUFFIXES = {"float32": "f", "float64": "", "int32": ""}
_NUMBERS_IN_A_LINE = 7


@dataclass(frozen=True)
class CHelper:
    """A helper is a static function or a type that generated statements use.

    Args:
        name: Its name in C.
        source: Its definition.
        needs: The helpers that the definition uses.
    """

    name: str
    source: str
    needs: tuple[CHelper, ...] = ()


@dataclass
class _Step:
    name: str
    comment: str
    arrays: dict[str, int] = field(default_factory=dict)  # the sizes of those that it makes
    statements: list[str] = field(default_factory=list)


class CCode:
    """This is a C function that is being written, step by step, together with the definitions that it needs.

    Its arrays of floats are parts of one local array, `work`. A part is used again after the last step that reads it.

    Attributes:
        helpers: The helpers that are used, each after those that it needs.
        constants: The definitions of the constants.
        constant_bytes: Their size.
    """

    def __init__(self) -> None:
        self.helpers: list[CHelper] = []
        self.constants: list[str] = []
        self.constant_bytes = 0
        self._steps: list[_Step] = []
        self._names: set[str] = set()

    @property
    def statements(self) -> list[str]:
        return [statement for step in self._steps for statement in step.statements]

    @property
    def work_size(self) -> int:
        """The number of floats in `work`."""
        return max((place.stop for place in self._places().values()), default=0)

    def begin(self, name: str, comment: str) -> None:
        """Starts a step, whose arrays and constants are called after `name`. Pass users' text through `quoted`."""
        self._steps.append(_Step(name, comment))

    def array(self, size: int, role: str = "out") -> str:
        """Returns the name of a new array of `size` floats, which are not initialised."""
        name = self._new_name(role)
        self._steps[-1].arrays[name] = size
        return name

    def is_new(self, name: str) -> bool:
        """Returns whether `name` is an array that the current step made, and so may overwrite."""
        return name in self._steps[-1].arrays

    def constant(self, role: str, values: np.ndarray) -> str:
        """Returns the name of a new constant array, which holds the `values` row by row."""
        name, suffix = self._new_name(role), _SUFFIXES[values.dtype.name]
        numbers = [f"{number}{suffix}," for number in values.ravel().astype(str).tolist()]
        lines = (" ".join(numbers[i : i + _NUMBERS_IN_A_LINE]) for i in range(0, len(numbers), _NUMBERS_IN_A_LINE))
        size = " * ".join(map(str, values.shape))
        rows = "".join(f"    {line}\n" for line in lines)
        self.constants.append(f"static const {_TYPES[values.dtype.name]} {name}[{size}] = {{\n{rows}}};")
        self.constant_bytes += values.nbytes
        return name

    def element(self, role: str, values: ArrayLike, dtype: str, index: str = "i") -> str:
        """Returns an expression for `values[index]`. It is a plain number if all the values are the same."""
        array = np.array(values, dtype).ravel()
        if (array == array[0]).all():
            return literal(array[0], dtype)
        return f"{self.constant(role, array)}[{index}]"

    def structure(self, kind: CHelper, members: list[int]) -> str:
        """Returns the name of a new constant of the type `kind`, which is a struct of these ints."""
        name = self._new_name(kind.name)
        self.constants.append(f"static const struct {self.use(kind)} {name} = {{{', '.join(map(str, members))}}};")
        self.constant_bytes += 4 * len(members)
        return name

    def use(self, helper: CHelper) -> str:
        """Has the `helper` defined, and returns its name."""
        for needed in helper.needs:
            self.use(needed)
        if helper not in self.helpers:
            self.helpers.append(helper)
        return helper.name

    def add(self, statement: str) -> None:
        self._steps[-1].statements.append(statement)

    def call(self, helper: CHelper, *arguments: object) -> None:
        self.add(f"{self.use(helper)}({', '.join(map(str, arguments))});")

    def loop(self, counts: int | Mapping[str, int], statement: str) -> None:
        """Adds a loop over `i` around the `statement`, or nested loops over the variables that `counts` names."""
        nested = counts if isinstance(counts, Mapping) else {"i": counts}
        lines = []
        for variable, count in nested.items():
            if count == 1:
                statement = _at_zero(statement, variable)
            else:
                lines.append(f"for (int {variable} = 0; {variable} < {count}; {variable}++)")
        is_long = 4 * (len(lines) + 1) + len(statement) > WIDTH
        lines += statement.replace(" = ", " =\n", 1).splitlines() if is_long else [statement]
        self.add("\n".join("    " * depth + line for depth, line in enumerate(lines)))

    @contextlib.contextmanager
    def each(self, variable: str, count: int) -> Iterator[None]:
        """Puts the statements that the block adds in a loop over `variable`."""
        statements = self._steps[-1].statements
        first = len(statements)
        yield
        body = [textwrap.indent(statement, "    ") for statement in statements[first:]]
        statements[first:] = [f"for (int {variable} = 0; {variable} < {count}; {variable}++) {{", *body, "}"]

    def definitions(self) -> str:
        """Returns the source of the helpers."""
        return "\n\n".join(textwrap.dedent(helper.source).strip() for helper in self.helpers)

    def body(self) -> str:
        """Returns the function's statements, indented."""
        places = self._places()
        paragraphs = [f"float work[{self.work_size}];"] if places else []
        for step in self._steps:
            arrays = [f"float *const {name} = {shifted('work', places[name].start)};" for name in step.arrays]
            if step.statements:
                paragraphs.append("\n".join([f"/* {step.comment} */", *arrays, *step.statements]))
        return textwrap.indent("\n\n".join(paragraphs), "    ")

    def _new_name(self, role: str) -> str:
        name = identifier(f"{self._steps[-1].name}_{role}", self._names, "layer")
        self._names.add(name)
        return name

    def _places(self) -> dict[str, range]:
        """Gives each array the lowest place in `work` that is free from its own step to the last that names it."""
        last_step: dict[str, int] = {}
        for number, step in enumerate(self._steps):
            last_step |= dict.fromkeys(re.findall(r"\w+", " ".join(step.statements)), number)
        places: dict[str, range] = {}
        for number, step in enumerate(self._steps):
            for name, size in step.arrays.items():
                start = 0
                taken = [place for other, place in places.items() if last_step[other] >= number]
                for place in sorted(taken, key=lambda place: place.start):
                    if start + size > place.start:
                        start = max(start, place.stop)
                places[name] = range(start, start + size)
        return places


def literal(number: float, dtype: str = "float32") -> str:
    """Returns the shortest C literal that has the value of `number` in this `dtype`."""
    return f"{np.array(number, dtype).astype(str)}{_SUFFIXES[dtype]}"


def shifted(expression: str, offset: int | str, sign: str = "+") -> str:
    """Returns the C expression for `expression + offset`, or with another `sign`. An offset of 0 is left out."""
    return expression if str(offset) in ("0", "0.0", "0.0f") else f"{expression} {sign} {offset}"


def identifier(text: str, taken: Container[str], lead: str) -> str:
    """Returns a lower-case C identifier like `text` that is not `taken`. `lead` goes first if no letter would."""
    words = re.findall("[A-Za-z0-9]+", text)
    if not words or words[0][0].isdigit():
        words.insert(0, lead)
    name = stem = "_".join(words).lower()
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def quoted(text: object) -> str:
    """Returns users' text as Python would write it in ASCII, and with nothing that C acts on within a comment."""
    escaped = ascii(text[:_LONGEST_QUOTE] if isinstance(text, str) else text)
    return escaped.replace("*", r"\x2a").replace("??", r"\x3f\x3f")


def _at_zero(statement: str, variable: str) -> str:
    """Returns the `statement` for the only pass of a loop over `variable`. A member such as `action->i` is kept."""
    statement = re.sub(rf" \+ {variable}(?=[\]),])|(?<=\[){variable} \+ ", "", statement)
    return re.sub(rf"(?<!->)\b{variable}\b", "0", statement)
