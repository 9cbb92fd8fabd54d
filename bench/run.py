"""Measures keyfold against its targets. Run `make bench`, or `make bench SECTIONS=memory`."""

import argparse
import os
import statistics
from typing import Iterator, NamedTuple, Optional

import throughput as gets
from harness import Redis
from packing import DATA_SETS, packing, recipe_bytes


class Row(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: Optional[bool] = None

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        return f"  {self.measure:28}{self.result:42}{self.target:16}{verdict}".rstrip()


def memory(keys: int, runs: int) -> Iterator[Row]:
    """used_memory a key, {keys:,} keys"""
    for data_set in DATA_SETS:
        result = packing(data_set, keys, runs)
        yield Row(data_set.pattern, f"{result.packed_bytes:.1f} B, from {result.plain_bytes:.1f}",
                  f"at most {data_set.target_bytes}", result.packed_bytes <= data_set.target_bytes)


def scale(keys: int, runs: int) -> Iterator[Row]:
    """Ten times as many keys, one run, against {keys:,}; a fall counts as met"""
    for data_set in DATA_SETS:
        small, large = packing(data_set, keys, runs), packing(data_set, 10 * keys, 1)
        growth = large.packed_bytes / small.packed_bytes - 1
        yield Row(f"{data_set.pattern} memory", f"{large.packed_bytes:.1f} B a key, {growth:+.1%}",
                  "within 10%", growth <= 0.10)
        growth = large.pack_time / 10 / small.pack_time - 1
        yield Row(f"{data_set.pattern} pack time",
                  f"{large.pack_time / (10 * keys) * 1e6:.2f} µs a key, {growth:+.1%}",
                  "within 30%", growth <= 0.30)


def resident(keys: int, runs: int) -> Iterator[Row]:
    """Resident memory after pack, twice {keys:,} keys"""
    result = packing(DATA_SETS[0], 2 * keys, runs)
    before, after = result.resident_before / 2**20, result.resident_after / 2**20
    yield Row(DATA_SETS[0].pattern, f"{after / before:.1%}: {after:.0f} MB, from {before:.0f}",
              "at most 60%", after / before <= 0.60)


def speed(keys: int, runs: int) -> Iterator[Row]:
    """pack against redis-cli --pipe loading the same {keys:,} keys"""
    for data_set in DATA_SETS:
        result = packing(data_set, keys, runs)
        ratio = result.load_time / result.pack_time
        yield Row(data_set.pattern, f"{ratio:.2f} ×: {keys / result.pack_time:,.0f} against "
                  f"{keys / result.load_time:,.0f} keys/s", "at least 0.25", ratio >= 0.25)


def throughput(keys: int, runs: int) -> Iterator[Row]:
    """GET over {keys:,} keys: 50 clients, pipeline 16, one proxy thread, interleaved rounds"""
    rates = gets.measure(keys, rounds=2 * runs - 1)
    median = {name: statistics.median(values) for name, values in rates.items()}
    for name, values in rates.items():
        yield Row(f"{name}, {'packed' if name == 'keyfold' else 'plain'} keys",
                  f"{median[name]:,.0f}/s ({min(values):,.0f} to {max(values):,.0f})")
    ratio = median["keyfold"] / median["twemproxy"]
    yield Row("keyfold / twemproxy", f"{ratio:.2f} ×", "at least 1.0", ratio >= 1)


def recipe(keys: int, runs: int) -> Iterator[Row]:
    """The hand-made recipe, {keys:,} keys: hashes named by key prefix, raw fields"""
    for data_set in DATA_SETS:
        yield Row(data_set.pattern, f"{recipe_bytes(data_set, keys):.1f} B a key", "reported")


SECTIONS = {section.__name__: section
            for section in (memory, scale, resident, speed, throughput, recipe)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {' '.join(SECTIONS)}; default all")
    parser.add_argument("--keys", type=int, default=1_000_000,
                        help="the base size; the targets are set for the default, %(default)s")
    parser.add_argument("--runs", type=int, default=3,
                        help="runs behind each median; throughput has 2 × RUNS - 1 rounds")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {' '.join(unknown)}")

    with Redis() as redis:
        info = redis.info()
    server = (f"Valkey {info['valkey_version']}" if "valkey_version" in info
              else f"Redis {info['redis_version']}")
    print(f"{server}, {info['mem_allocator']}, {len(os.sched_getaffinity(0))} cores, loopback")
    verdicts = []
    for name in options.sections or SECTIONS:
        print(f"\n{name}: {SECTIONS[name].__doc__.format(keys=options.keys)}", flush=True)
        for row in SECTIONS[name](options.keys, options.runs):
            print(row, flush=True)
            verdicts.append(row.met)
    print(f"\n{verdicts.count(True)} targets met, {verdicts.count(False)} missed")


if __name__ == "__main__":
    main()
