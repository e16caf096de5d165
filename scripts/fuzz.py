"""Feed malformed frames, archives and foreign files to our readers, with their checksums repaired.

A case must give a result or a TensorzipError, under caps on memory and time and with every kernel access checked.
Anything else is a fault: the first of each kind is shrunk and saved, and the exit status is 1. The same seed gives the
same cases. It needs Linux, the dev extra and torch.
"""

import argparse
import os
import sys
import warnings
from collections import Counter
from pathlib import Path

os.environ |= {"TENSORZIP_CHECKED": "1", "TENSORZIP_NUM_THREADS": "1", "TENSORZIP_BACKEND": "cpu"}
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "helpers"))  # They write the seeds.

from fuzzing import shrinking, workers
from fuzzing.cases import Case, Cases
from fuzzing.targets import TARGETS, seeds_in


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="small files in it become further seeds")
    parser.add_argument("--count", type=int, default=100_000, help="mutations in all (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", action="append", choices=TARGETS, help="only this one; may be repeated")
    parser.add_argument("--findings", type=Path, default=Path("build/findings"), help="default: %(default)s")
    return parser.parse_args()


def report(name: str, case: Case, fault: workers.Fault, path: Path) -> None:
    data = shrinking.shrink(case, fault.kind).data()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    print(f"{name}, in {case.call.__name__}: {fault.kind}: {fault.message}\n  {len(data):,} bytes in {path}")


def print_row(name: str, counts: Counter[str]) -> None:
    numbers = counts.total(), counts["result"], counts["refusal"], counts["fault"]
    print(f"{name:14}", *(f"{number:10,}" for number in numbers), flush=True)


def main() -> int:
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    targets = {name: TARGETS[name] for name in arguments.target or TARGETS}
    further = seeds_in(arguments.folder) if arguments.folder else {}
    shares, totals, kinds = sum(target.share for target in targets.values()), Counter[str](), set()
    print(f"{'target':14}", *(f"{title:>10}" for title in ("mutations", "results", "refusals", "faults")))
    for name, target in targets.items():
        seeds = [*target.seeds(), *further.get(name, ())]
        cases = Cases(seeds, target.calls, f"{arguments.seed} {name}", -(-arguments.count * target.share // shares))
        workers.warm_up(seeds, target.calls)
        counts, faults = workers.run(cases)
        for number, fault in faults.items():
            if fault.kind not in kinds:
                kinds.add(fault.kind)
                report(name, cases[number], fault, arguments.findings / f"{name}-{arguments.seed}-{number}")
        print_row(name, counts)
        totals += counts
    print_row("all", totals)
    return bool(totals["fault"])


if __name__ == "__main__":
    sys.exit(main())
