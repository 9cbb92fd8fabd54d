"""Builds the fuzz targets in tests/fuzz, and runs them one after another.

What a target learns is kept in build/fuzz/corpus, and an input that fails it in build/fuzz/found.
"""

import argparse
import codecs
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES, BUILD = Path("tests/fuzz"), Path("build/fuzz")
# No input is long enough to excuse this much time.
HANG_SECONDS = 30


def build(targets: list[str]) -> bool:
    commands = [["cmake", "-S", ".", "-B", str(BUILD), "-DCMAKE_C_COMPILER=clang",
                 "-DKEYFOLD_FUZZ=ON", "--log-level=WARNING"],
                ["cmake", "--build", str(BUILD), "-j", str(len(os.sched_getaffinity(0))),
                 "--target", *(f"fuzz_{target}" for target in targets)]]
    return all(subprocess.run(command).returncode == 0 for command in commands)


def sow(target: str) -> Path:
    corpus = BUILD / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, line in enumerate((SOURCES / f"fuzz_{target}.seeds").read_bytes().splitlines()):
        (corpus / f"seed-{number}").write_bytes(
            codecs.decode(line, "unicode_escape").encode("latin-1"))
    return corpus


def run(target: str, seconds: int) -> bool:
    found, log = BUILD / "found", BUILD / f"{target}.log"
    found.mkdir(exist_ok=True)
    print(f"{target:10}", end="", flush=True)
    with log.open("wb") as output:
        status = subprocess.run(
            [str(BUILD / f"fuzz_{target}"), str(sow(target)), f"-max_total_time={seconds}",
             f"-timeout={HANG_SECONDS}", "-use_value_profile=1",
             f"-artifact_prefix={found}/{target}-"], stderr=output).returncode
    text = log.read_text(errors="replace")
    totals = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", text, re.MULTILINE)
    if status or not totals:
        print("FAILED", *[line for line in text.splitlines() if not re.match(r"#\d", line)][-60:],
              sep="\n", flush=True)
        return False
    print(f"ok: {int(totals[1]):,} inputs reached {totals[2]} edges", flush=True)
    return True


def main() -> int:
    os.chdir(ROOT)
    known = sorted(path.stem.removeprefix("fuzz_") for path in SOURCES.glob("fuzz_*.c"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("targets", nargs="*", default=known, help=" ".join(known))
    args = parser.parse_args()
    if not set(args.targets) <= set(known) or args.seconds < 1:
        parser.error(f"give at least a second, and targets from: {' '.join(known)}")
    if not build(args.targets):
        return 1
    return 0 if all([run(target, args.seconds) for target in args.targets]) else 1


if __name__ == "__main__":
    sys.exit(main())
