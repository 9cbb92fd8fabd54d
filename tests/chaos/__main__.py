"""Runs one campaign, and exits with 1 if it finds anything. The evidence stays in build/chaos."""

import argparse
import os
import random
import shutil
import sys
import traceback
from collections import Counter
from pathlib import Path

from harness import Keyfold
from harness.databases import KINDS, Databases
from harness.keyfold import ROOT

from .campaign import Campaign, Report
from .history import Outcome
from .plants import PLANTS, plant
from .shards import Shards
from .verdict import Finding, judge_keys


def keep_evidence(directory: Path, report: Report, keyfold: Keyfold, shards: Shards) -> None:
    (directory / "findings").write_text("".join(f"{each.text}\n" for each in report.findings))
    (directory / "faults").write_text("".join(
        f"{start:.4f} to {end:.4f}  {kind}\n" for start, end, kind in sorted(report.faults)))
    (directory / "history").write_text("".join(
        f"{name}  {operation}\n" for family in report.history.operations.values()
        for name, operations in family.items() for operation in operations))
    (directory / "keyfold.log").write_text("\n".join(
        f"{run.started:.4f}  status {run.process.poll()}  {run!r}" for run in keyfold.processes))
    for node, relay in shards.relays.items():
        shutil.copy(node.directory / "log", directory / f"redis-{relay.port}.log")


def summarise(report: Report) -> None:
    for kind, count in sorted(Counter(kind for _, _, kind in report.faults).items()):
        print(f"{count:8}  {kind}")
    print(f"{len(report.faults):8}  faults\n")
    print(" " * 12, *(f"{outcome.value:>12}" for outcome in Outcome))
    for name in sorted(report.history.operations):
        print(f"{name:12}", *(f"{report.history.tally[name, each]:12}" for each in Outcome))
    print("\nFinished:", ", ".join(f"{count} {verb}" for verb, count in report.moves.items()))
    for subject, count in Counter(finding.subject for finding in report.findings).items():
        first = next(finding for finding in report.findings if finding.subject == subject)
        print(f"\nFAILED: {subject}, {count} in all. The first:\n{first.text}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--faults", type=int, default=170)
    parser.add_argument("--plant", choices=PLANTS, help="run a copy of keyfold with this bug")
    options = parser.parse_args()
    kind = KINDS[options.seed % len(KINDS)]
    directory = ROOT / "build" / "chaos" / str(options.seed)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    if options.plant:
        os.environ["KEYFOLD_BIN"] = str(plant([options.plant], directory))
    print(f"Seed {options.seed}: {options.faults} faults, with {kind}.", flush=True)
    with Databases() as databases, databases.create(kind) as database, Shards() as shards, \
            Keyfold() as keyfold:
        campaign = Campaign(keyfold, shards, database, options.seed)
        try:
            with campaign:
                campaign.run(options.faults)
        except Exception:
            campaign.report.findings.append(Finding("the campaign", traceback.format_exc()))
            campaign.report.findings += judge_keys(campaign.report.history)
        keep_evidence(directory, campaign.report, keyfold, shards)
        summarise(campaign.report)
    print(f"\nSee {directory}." if campaign.report.findings else "\nNothing wrong was found.")
    return bool(campaign.report.findings)


if __name__ == "__main__":
    sys.exit(main())
