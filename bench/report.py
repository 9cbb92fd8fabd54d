"""One line of the benchmark's output."""

from typing import NamedTuple, Optional


class Row(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: Optional[bool] = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return f"  {self.measure:28}{self.result:42}{self.target:16}{verdict}".rstrip()
