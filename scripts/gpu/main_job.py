"""The quick analogy run on a GPU. It must use the CUDA kernels, and score well everywhere."""

import dataclasses
import json
import sys
from pathlib import Path

import gridood

if __name__ == "__main__":
    _, result = gridood.run(gridood.spec("analogy"), device="cuda", progress=False)
    Path(sys.argv[1]).write_text(json.dumps(dataclasses.asdict(result), indent=1))
    worst = min(score.value for score in result.scores if score.k)
    print(f"{result.wall_seconds} s on {result.backends}; worst region {worst:.2%}")
    if slow := [op for op, backend in result.backends.items() if backend != "cuda"]:
        sys.exit(f"these ops did not run on their CUDA kernels: {', '.join(slow)}")
    sys.exit(0 if worst >= 0.98 else "a region is below 98%")
