# The jobs come from accelci's config: `accelci matrix` prints them.
name: Accelerator tests
@if_label@run-name: >-
  ${{ @other_label@ && '@label_title@' || '' }}

on:
  pull_request:
    @if_label@types: [opened, synchronize, reopened, labeled]
  push:
    branches: [@branch@]
  @if_schedule@schedule:
    @schedule@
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
  @if_no_label@group: ${{ github.workflow }}-${{ github.ref }}-${{ github.event_name }}
  @if_no_label@cancel-in-progress: ${{ github.event_name == 'pull_request' }}
  @if_label@# GitHub starts a run for any label. One for another label has its own group, and cancels nothing.
  @if_label@group: >-
    @if_label@${{ github.workflow }}-${{ github.ref }}-${{ github.event_name }}
    ${{ @other_label@ }}
  @if_label@cancel-in-progress: >-
    ${{ github.event_name == 'pull_request' && !(@other_label@) }}

defaults:
  run:
    working-directory: @folder@

jobs:
  matrix:
    name: List the jobs
    @if_label@if: >-
      !(@other_label@)
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
@outputs@
      jobs: ${{ steps.list.outputs.jobs }}
      day: ${{ steps.list.outputs.day }}
      @if_changes@base: ${{ steps.list.outputs.base }}
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      - id: list
        run: uvx nox -s ci_matrix

@stages@
  # Make this the required check. It always runs, since a skipped job would count as passed.
  report:
    name: Merge the results
    needs: [@jobs@]
    if: always()
    runs-on: ubuntu-latest
    @if_no_label@timeout-minutes: 10
    @if_label@timeout-minutes: ${{ needs.matrix.result == 'skipped' && 360 || 10 }}
    @if_label@permissions:
      @if_label@contents: read
      @if_label@actions: read # To look up the run that has tested this commit.
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      @if_label@# Only a commit's newest run counts, so one for another label repeats the tests' verdict.
      @if_label@- run: uvx nox -s ci_report -- --repeat-verdict
        @if_label@if: needs.matrix.result == 'skipped'
        @if_label@env:
          @if_label@GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: @artifacts@
      # The cache carries the default branch's cost figures to its pull requests.
      - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ${{ runner.temp }}/accelci-cost
          key: accelci-cost-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: accelci-cost-
      @if_changes@# Another cache carries each commit's records, which say what the chips have passed.
      @if_changes@- uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        @if_changes@if: github.event_name != 'pull_request'
        @if_changes@with:
          @if_changes@path: ${{ runner.temp }}/accelci-evidence
          @if_changes@key: accelci-evidence-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
          @if_changes@restore-keys: accelci-evidence-${{ github.sha }}-
      - run: >-
          uvx nox -s ci_report -- --jobs "$JOBS" --base "$BASE"
          @if_changes@--evidence "$EVIDENCE"
@result_options@
        @if_label@if: needs.matrix.result != 'skipped'
        env:
          JOBS: ${{ needs.matrix.outputs.jobs }}
          BASE: ${{ runner.temp }}/accelci-cost
          @if_changes@EVIDENCE: ${{ runner.temp }}/accelci-evidence
@results@
      - uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        with:
          path: ${{ runner.temp }}/accelci-cost
          key: accelci-cost-${{ github.run_id }}-${{ github.run_attempt }}
      @if_changes@- uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        @if_changes@if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        @if_changes@with:
          @if_changes@path: ${{ runner.temp }}/accelci-evidence
          @if_changes@key: accelci-evidence-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
      # >>> Your steps after the report.
      # <<<
