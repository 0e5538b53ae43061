"""Run all speed benchmarks, or those named: `python benchmarks/speed.py [gsgp kernels ...]`."""

import sys
from importlib import import_module

from results import print_records

BENCHMARK_MODULES = ["gsgp", "kernels", "reading", "scaling", "campaigns", "commands", "interfaces"]

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARK_MODULES:
        print(f"\n{name}")
        print_records(import_module(name).run_benchmark())
