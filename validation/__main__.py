"""Simulate from known models, and print the bias, interval coverage and convergence of default fits."""

import argparse
from collections.abc import Sequence

from validation.report import markdown
from validation.study import SCENARIOS, run


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m validation", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--replicates", type=int, help="for every scenario (default: each one's own number)")
    parser.add_argument("--population", type=int, default=200_000, help="subjects behind the true values")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--n-jobs", type=int, default=1, help="processes; the results do not depend on it")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario named {', '.join(unknown)}; choose from {', '.join(SCENARIOS)}")
    if (options.replicates is not None and options.replicates < 2) or options.population < 100:
        parser.error("the study needs at least 2 replicates and a population of 100")
    settings = options.replicates, options.population, options.seed, options.n_jobs
    print(markdown([run(name, *settings) for name in options.scenarios or SCENARIOS]))


if __name__ == "__main__":
    main()
