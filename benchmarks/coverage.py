"""How often the 95% interval holds the true speedup at every look, on simulated machines.

python -m benchmarks.coverage
"""

from benchmarks.machines import NOISES, coverage

if __name__ == "__main__":
    for noise in NOISES:
        print(f"{noise}: {coverage(noise, runs=2000, pairs=120):.1%}", flush=True)
