import argparse
import os
import pkgutil
import platform
from importlib import import_module

import django

from benchmarks import sections
from benchmarks.harness import Bench


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(sections.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", metavar="section", help=", ".join(names))
    parser.add_argument("--rows", default="", help="only the rows whose name matches this regex")
    parser.add_argument("--rounds", type=int, default=5, help="rounds of each race (default 5)")
    parser.add_argument(
        "--cpu", action="store_true", help="count this process's CPU time, for a busy machine"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(names):
        parser.error(f"no section {unknown.pop()!r}: choose from {', '.join(names)}")

    print(
        f"Python {platform.python_version()}, Django {django.__version__}, "
        f"{platform.system()} on {os.cpu_count()} {platform.machine()} cores\n"
    )
    with Bench(rounds=options.rounds, rows=options.rows, cpu=options.cpu) as bench:
        for name in options.sections or names:
            section = import_module(f"{sections.__name__}.{name}")
            if options.sections or not getattr(section, "ON_REQUEST", False):
                section.run(bench)


if __name__ == "__main__":
    main()
