  # For a pull request, this finds the tests that the chips have passed as they are now.
  changes:
    name: Choose the tests for the chips
    needs: [@needs@]
    if: >-
      !cancelled() && needs.matrix.result == 'success'
@have_passed@
    runs-on: ubuntu-latest
    timeout-minutes: 20
    outputs:
@outputs@
      artifact: ${{ steps.list.outputs.artifact }}
    steps:
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        if: github.event_name == 'pull_request'
        with:
          path: @artifacts@
      - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        if: github.event_name == 'pull_request'
        with:
          path: ${{ runner.temp }}/accelci-evidence
          key: accelci-evidence-${{ needs.matrix.outputs.base }}-newest
          restore-keys: accelci-evidence-${{ needs.matrix.outputs.base }}-
      # >>> Your steps before the choice of tests.
      # <<<
      - id: list
        run: uvx nox -s ci_changes -- --jobs "$JOBS" --base "$BASE" --output "$OUTPUT"
        env:
          JOBS: ${{ needs.matrix.outputs.jobs }}
          BASE: ${{ runner.temp }}/accelci-evidence
          OUTPUT: ${{ runner.temp }}/accelci-unchanged
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ steps.list.outputs.artifact }}
          path: ${{ runner.temp }}/accelci-unchanged
