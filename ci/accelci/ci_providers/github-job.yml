  @if_hardware@# Chips are spent only on a change that has passed the jobs before.
  @job@:
    needs: [@needs@]
    if: >-
      !cancelled() && needs.@lister@.outputs.@job@ != ''
@have_passed@
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.@lister@.outputs.@job@) }}
    runs-on: ${{ matrix.runs-on }}
    container: ${{ matrix.container }} # zizmor: ignore[unpinned-images] Pin it in accelci's config.
    @if_services@services:
@services@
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
      @if_chosen@- uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        @if_chosen@with:
          @if_chosen@name: ${{ needs.changes.outputs.artifact }}
          @if_chosen@path: ${{ runner.temp }}/accelci-unchanged
      # >>> Your steps before each @job@ job's session.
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
          @if_chosen@ACCELCI_UNCHANGED: ${{ runner.temp }}/accelci-unchanged
@secrets@
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ matrix.artifact }}-attempt${{ github.run_attempt }}
          path: @artifacts@
      # A job saves once a day. A pull request's job saves only if it has failed and will run again.
      - uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        if: >-
          !cancelled() && steps.cache.outputs.cache-hit != 'true'
          && (github.event_name != 'pull_request' || failure())
        with:
          path: ${{ runner.temp }}/accelci/results
          key: accelci-${{ matrix.artifact }}-on-${{ needs.matrix.outputs.day }}
      # >>> Your steps after each @job@ job's session.
      # <<<
