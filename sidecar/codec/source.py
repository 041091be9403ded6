"""Builds Python source line by line and compiles it.

Text from a schema must enter the source only through `literal` or `constant`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class Source:
    """A module under construction. `helpers` are the globals that its code may use by name."""

    def __init__(self, helpers: Mapping[str, object] | None = None) -> None:
        self._globals: dict[str, Any] = dict(helpers or {})
        self._constants: dict[int, str] = {}
        self._functions: list[str] = []
        self._lines: list[str] = []
        self._names_made = 0
        self.depth = 0  # Python allows 100 levels of indentation, and 20 of loops and `try`

    def line(self, *lines: str) -> None:
        self._lines.extend(" " * self.depth + line for line in lines)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Indents what is written inside, under a header given without its colon."""
        self.line(f"{header}:")
        self.depth += 1
        start = len(self._lines)
        yield
        if len(self._lines) == start:
            self.line("pass")
        self.depth -= 1

    @contextmanager
    def function(self, name: str, *parameters: str) -> Iterator[None]:
        """A top-level function, which may be begun in the middle of another."""
        outer = self._lines, self.depth
        self._lines, self.depth = [], 0
        with self.block(f"def {name}({', '.join(parameters)})"):
            yield
        self._functions.append("\n".join(self._lines))
        self._lines, self.depth = outer

    def fresh(self, stem: str) -> str:
        """A name not used before. The stem is the caller's own word, never schema text."""
        self._names_made += 1
        return f"{stem}_{self._names_made}"

    def constant(self, value: object, stem: str = "constant") -> str:
        """The name of a global that holds this object."""
        if id(value) not in self._constants:
            name = self._constants[id(value)] = self.fresh(stem)
            self._globals[name] = value
        return self._constants[id(value)]

    def literal(self, value: object) -> str:
        """An expression for this value: spelled out where that is exact, else a constant."""
        return (
            repr(value) if value is None or type(value) in (str, bytes, int, bool) else self.constant(value)
        )

    def compile(self) -> dict[str, Any]:
        """Runs what was written since the last call, and gives the module's globals."""
        # One function at a time, since the compiler's memory grows with the text that it is given.
        for text in (*self._functions, "\n".join(self._lines)):
            exec(compile(text, "<generated>", "exec"), self._globals)
        self._functions, self._lines = [], []
        return self._globals

    def __str__(self) -> str:
        return "\n\n".join((*self._functions, "\n".join(self._lines)))
