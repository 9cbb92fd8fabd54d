"""How the scenes of the demo talk."""

import itertools
import sys

_steps = itertools.count(1)


def styled(code: int, text: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if sys.stdout.isatty() else text


def step(title: str) -> None:
    print(f"\n{styled(1, f'{next(_steps)}. {title}')}", flush=True)


def say(text: str) -> None:
    print(f"  {text}", flush=True)


def command(line: str) -> None:
    say(styled(36, f"$ {line}"))


def claim(holds: bool, text: str) -> bool:
    """Says something that has been checked, and returns whether it holds."""
    say(f"{styled(32, '✓')} {text}" if holds else styled(31, f"✗ not so: {text}"))
    return holds
