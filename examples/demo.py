"""Shows keyfold at work, each scene on a private Redis. Run `make demo`."""

import argparse
import sys

import demo_pack
import demo_persist
from demo_output import styled
from harness import Keyfold, Redis

SCENES = {"pack": demo_pack.play, "persist": demo_persist.play}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", help=f"any of: {' '.join(SCENES)}; default all")
    names = parser.parse_args().scenes or SCENES
    if unknown := set(names) - set(SCENES):
        parser.error(f"no such scene: {' '.join(unknown)}")

    correct = True
    for name in names:
        with Redis() as redis, Keyfold() as keyfold:
            correct &= SCENES[name](redis, keyfold)
    print("\nThe proxies and Redis are stopped, and their files removed.")
    if not correct:
        print(styled(31, "Some results were wrong."))
    return 0 if correct else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
