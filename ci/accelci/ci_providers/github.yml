# The jobs come from accelci's config: `accelci matrix` prints them.
name: Accelerator tests

on:
  pull_request:
  push:
    branches: [@branch@]
  workflow_dispatch:
    inputs:
      halt-for-connection:
        description: Wait for `accelci attach`, before the tests or when they fail?
        type: choice
        default: never
        options: [never, before-tests, on-failure]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    working-directory: @folder@

jobs:
  matrix:
    name: List the jobs
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
      - id: list
        run: uvx nox -s ci_matrix

  test:
    name: ${{ matrix.name }}
    needs: matrix
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.matrix) }}
    runs-on: ${{ matrix.runs-on }}
    container: ${{ matrix.container }} # zizmor: ignore[unpinned-images] Pin it in accelci's config.
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/accelci/results
          key: accelci-${{ matrix.artifact }}-run-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: accelci-${{ matrix.artifact }}-run-
      # With exec, a cancellation's signal reaches nox and not a shell.
      - run: exec uvx nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
          ACCELCI_TPU: ${{ matrix.tpu }}
          ACCELCI_SIMULATE: ${{ matrix.simulate }}
          ACCELCI_PYTHON: ${{ matrix.python }}
          ACCELCI_SHARD: ${{ matrix.shard }}
          ACCELCI_HALT: ${{ inputs.halt-for-connection }}
          ACCELCI_ARTIFACT_NAME: ${{ matrix.artifact }}
          ACCELCI_CACHE_DIR: ${{ runner.temp }}/accelci
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ matrix.artifact }}
          path: @artifacts@

  report:
    name: Merge the results
    needs: [matrix, test]
    if: ${{ !cancelled() && needs.matrix.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: @artifacts@
      - run: uvx nox -s ci_report
