"""Shows keyfold at work, each scene on a private Redis. Run `make demo`."""

import argparse
import sys

import demo_cluster
import demo_pack
import demo_persist
from demo_output import styled
from harness import Cluster, Keyfold, Redis

SCENES = {"pack": (Redis, demo_pack.play), "persist": (Redis, demo_persist.play),
          "cluster": (Cluster, demo_cluster.play)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", help=f"any of: {' '.join(SCENES)}; default all")
    names = parser.parse_args().scenes or SCENES
    if unknown := set(names) - set(SCENES):
        parser.error(f"no such scene: {' '.join(unknown)}")

    correct = True
    for name in names:
        start, play = SCENES[name]
        with start() as backend, Keyfold() as keyfold:
            correct &= play(backend, keyfold)
    print("\nThe proxies and Redis are stopped, and their files removed.")
    if not correct:
        print(styled(31, "Some results were wrong."))
    return 0 if correct else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
