name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  main-paths:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: ubuntu-latest, bin: bin, cc: cc}
          - {system: ubuntu-24.04-arm, bin: bin, cc: cc}
          - {system: macos-latest, bin: bin, cc: cc}
          - {system: windows-latest, bin: Scripts, cc: gcc}
    name: main paths on ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    defaults:
      run:
        shell: bash
    env:
      BIN: .venv/${{ matrix.bin }}
      CC: ${{ matrix.cc }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Set up, as without make
        run: |
          python -m venv .venv
          "$BIN/python" -m pip install -e ".[dev]"
      - name: Test
        run: |
          "$BIN/refcomp" check examples/matmul.py
          "$BIN/python" -m pytest tests/portability/main_paths.py

  suite:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test
