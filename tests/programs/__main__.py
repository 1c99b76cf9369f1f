"""Run many random programs: `python -m tests.programs --count 1000 --seed 0`."""

import argparse
import faulthandler
import sys
import time
from collections import Counter

import rushlight as rl
from tests.programs.bounds import UnfitError
from tests.programs.moves import compose
from tests.programs.shrinker import script, shrink, symptom
from tests.programs.trials import TRIALS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first program")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--trial", choices=TRIALS, action="append", help="default: a mix of all")
    parser.add_argument("--shrink", type=int, default=3, help="failures to shrink for each symptom")
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs")
    options = parser.parse_args()
    faulthandler.enable()
    rl.set_default_device(options.device)

    mix = options.trial or [name for name, trial in TRIALS.items() for _ in range(trial.share)]
    outcomes, symptoms, start = Counter(), Counter(), time.perf_counter()
    for seed in range(options.seed, options.seed + options.count):
        name = mix[seed % len(mix)]
        if options.verbose:
            print(f"seed {seed} {name}", flush=True)
        lines = compose(seed, TRIALS[name].style).lines
        try:
            TRIALS[name].run(lines)
            outcomes["agreed"] += 1
        except UnfitError:
            outcomes["undecided"] += 1
        except Exception as error:
            outcomes["failed"] += 1
            symptoms[symptom(error)] += 1
            print(f"# --seed {seed} --trial {name} failed: {symptom(error)}", flush=True)
            if symptoms[symptom(error)] <= options.shrink:
                print(script(name, *shrink(name, lines, error), options.device), flush=True)
    rate = options.count / (time.perf_counter() - start)
    tally = ", ".join(f"{outcomes[kind]} {kind}" for kind in ("agreed", "undecided", "failed"))
    print(
        f"{options.count} programs from {options.seed} on {options.device}: {tally}; {rate:.1f}/s"
    )
    return bool(outcomes["failed"])


if __name__ == "__main__":
    sys.exit(main())
