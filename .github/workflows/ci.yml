name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    env:
      # The runner has no GPU, and torch's CPU build is a twentieth of the size.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install nvcc
        working-directory: ${{ runner.temp }}
        run: |
          curl -fsSLO https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2404/x86_64/cuda-keyring_1.1-1_all.deb
          sudo dpkg -i cuda-keyring_1.1-1_all.deb
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
      - name: Leave ThreadSanitizer room for its memory map
        run: sudo sysctl vm.mmap_rnd_bits=28
      # Each file there is named by what went into it, so an older cache is safe to start from.
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/gridood/emulator/*.o
            ~/.cache/gridood/emulator/*.ptx
          key: emulator-${{ hashFiles('csrc/**', 'tests/emulator/**') }}
          restore-keys: emulator-
      - run: .ci/run
