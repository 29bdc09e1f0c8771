# `accelci init --update` rewrites this file, and keeps what is between >>> and <<<. Checksum: 79e1453d1c9ebcd5
# The jobs come from accelci's config: `accelci matrix` prints them.
name: Accelerator tests

on:
  pull_request:
  push:
    branches: ["main"]
  schedule:
    - cron: "17 3 * * *"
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
  group: ${{ github.workflow }}-${{ github.ref }}-${{ github.event_name }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    working-directory: "."

jobs:
  matrix:
    name: List the jobs
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      test: ${{ steps.list.outputs.test }}
      hardware: ${{ steps.list.outputs.hardware }}
      jobs: ${{ steps.list.outputs.jobs }}
      day: ${{ steps.list.outputs.day }}
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      - id: list
        run: uvx nox -s ci_matrix

  test:
    needs: [matrix]
    if: >-
      !cancelled() && needs.matrix.outputs.test != ''
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.test) }}
    runs-on: ${{ matrix.runs-on }}
    container: ${{ matrix.container }} # zizmor: ignore[unpinned-images] Pin it in accelci's config.
    timeout-minutes: ${{ matrix.timeout-minutes }}
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        id: cache
        with:
          path: ${{ runner.temp }}/accelci/results
          key: accelci-${{ matrix.artifact }}-on-${{ needs.matrix.outputs.day }}
          restore-keys: accelci-${{ matrix.artifact }}-on-
      # >>> Your steps before each test job's session.
      # <<<
      # With exec, a cancellation's signal reaches nox and not a shell.
      - run: exec uvx nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
          ACCELCI_JOB: ${{ matrix.artifact }}
          ACCELCI_TPU: ${{ matrix.tpu }}
          ACCELCI_SIMULATE: ${{ matrix.simulate }}
          ACCELCI_PYTHON: ${{ matrix.python }}
          ACCELCI_SHARD: ${{ matrix.shard }}
          ACCELCI_HALT: ${{ inputs.halt-for-connection }}
          ACCELCI_ARTIFACT_NAME: ${{ matrix.artifact }}-attempt${{ github.run_attempt }}
          ACCELCI_CACHE_DIR: ${{ runner.temp }}/accelci
          ACCELCI_CACHE_MAX_MIB: ${{ matrix.cache-mib }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ matrix.artifact }}-attempt${{ github.run_attempt }}
          path: "test-artifacts"
      # A job saves once a day. A pull request's job saves only if it has failed and will run again.
      - uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        if: >-
          !cancelled() && steps.cache.outputs.cache-hit != 'true'
          && (github.event_name != 'pull_request' || failure())
        with:
          path: ${{ runner.temp }}/accelci/results
          key: accelci-${{ matrix.artifact }}-on-${{ needs.matrix.outputs.day }}
      # >>> Your steps after each test job's session.
      # <<<

  # Chips are spent only on a change that has passed the jobs before.
  hardware:
    needs: [matrix, test]
    if: >-
      !cancelled() && needs.matrix.outputs.hardware != ''
      && (needs.test.result == 'success' || needs.matrix.outputs.test == '')
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.matrix.outputs.hardware) }}
    runs-on: ${{ matrix.runs-on }}
    container: ${{ matrix.container }} # zizmor: ignore[unpinned-images] Pin it in accelci's config.
    timeout-minutes: ${{ matrix.timeout-minutes }}
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        id: cache
        with:
          path: ${{ runner.temp }}/accelci/results
          key: accelci-${{ matrix.artifact }}-on-${{ needs.matrix.outputs.day }}
          restore-keys: accelci-${{ matrix.artifact }}-on-
      # >>> Your steps before each hardware job's session.
      # <<<
      # With exec, a cancellation's signal reaches nox and not a shell.
      - run: exec uvx nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}
          ACCELCI_JOB: ${{ matrix.artifact }}
          ACCELCI_TPU: ${{ matrix.tpu }}
          ACCELCI_SIMULATE: ${{ matrix.simulate }}
          ACCELCI_PYTHON: ${{ matrix.python }}
          ACCELCI_SHARD: ${{ matrix.shard }}
          ACCELCI_HALT: ${{ inputs.halt-for-connection }}
          ACCELCI_ARTIFACT_NAME: ${{ matrix.artifact }}-attempt${{ github.run_attempt }}
          ACCELCI_CACHE_DIR: ${{ runner.temp }}/accelci
          ACCELCI_CACHE_MAX_MIB: ${{ matrix.cache-mib }}
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ matrix.artifact }}-attempt${{ github.run_attempt }}
          path: "test-artifacts"
      # A job saves once a day. A pull request's job saves only if it has failed and will run again.
      - uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        if: >-
          !cancelled() && steps.cache.outputs.cache-hit != 'true'
          && (github.event_name != 'pull_request' || failure())
        with:
          path: ${{ runner.temp }}/accelci/results
          key: accelci-${{ matrix.artifact }}-on-${{ needs.matrix.outputs.day }}
      # >>> Your steps after each hardware job's session.
      # <<<

  # Make this the required check. It always runs, since a skipped job would count as passed.
  report:
    name: Merge the results
    needs: [matrix, test, hardware]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: "test-artifacts"
      # The cache carries the default branch's cost figures to its pull requests.
      - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/accelci-cost
          key: accelci-cost-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: accelci-cost-
      - run: >-
          uvx nox -s ci_report -- --jobs "$JOBS" --base "$BASE"
          --result "$RESULT_MATRIX"
          --result "$RESULT_TEST"
          --result "$RESULT_HARDWARE"
        env:
          JOBS: ${{ needs.matrix.outputs.jobs }}
          BASE: ${{ runner.temp }}/accelci-cost
          RESULT_MATRIX: matrix=${{ needs.matrix.result }}
          RESULT_TEST: test=${{ needs.test.result }}
          RESULT_HARDWARE: hardware=${{ needs.hardware.result }}
      - uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        with:
          path: ${{ runner.temp }}/accelci-cost
          key: accelci-cost-${{ github.run_id }}-${{ github.run_attempt }}
      # >>> Your steps after the report.
      # <<<
