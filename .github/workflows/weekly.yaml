# Runs the checks that are too slow for a pull request, or whose result can change without a commit.
name: weekly

on:
  schedule:
    - cron: "17 4 * * 1" # Mondays at 04:17 UTC
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        part: [advisories, scale, fuzz]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: .ci/run ${{ matrix.part }}
      - name: Keep the input that made a fuzzer fail
        if: failure() && matrix.part == 'fuzz'
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        with:
          name: fuzz-failures
          path: fuzz/.crate/artifacts
          include-hidden-files: true
