"""Peak memory of a run, and of the same with ten times the steps or the test problems."""

import argparse
import os
import subprocess
import sys
import tempfile

TOLERANCE = 0.1


def peak_megabytes(steps: int, test_problems: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--steps {steps} --test-problems {test_problems} --validate-every 50"
        flags += " --validation-problems 2000 --device cpu"
        command = [sys.executable, "-m", "gridood", "run", "analogy", *flags.split()]
        child = subprocess.Popen([*command, "--out", folder], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"the run with {flags} failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--test-problems", type=int, default=2000)
    args = parser.parse_args()
    steps, problems = args.steps, args.test_problems
    peaks = []
    for sizes in ((steps, problems), (10 * steps, problems), (steps, 10 * problems)):
        peaks.append(peak_megabytes(*sizes))
        change = peaks[-1] / peaks[0] - 1
        print(f"{sizes[0]} steps, {sizes[1]} test problems: {peaks[-1]:.0f} MB ({change:+.1%})")
    met = all(abs(peak / peaks[0] - 1) <= TOLERANCE for peak in peaks)
    print(f"Target, the same within {TOLERANCE:.0%}: {'met' if met else 'missed'}")
    sys.exit(not met)


if __name__ == "__main__":
    main()
