  @if_hardware@# Chips are spent only on a change that has passed the jobs before.
  - job: @job@
    dependsOn: [@needs@]
    condition: >-
      and(
        not(canceled()),
@have_passed@
        ne(dependencies.@lister@.outputs['list.@job@'], '')
      )
    timeoutInMinutes: $[ variables['TIMEOUT_MINUTES'] ]
    strategy:
      matrix: $[ dependencies.@lister@.outputs['list.@job@'] ]
    pool:
      name: $(POOL)
      vmImage: $(IMAGE)
    container: $[ variables['CONTAINER'] ]
    @if_services@services:
@services@
    @if_chosen@variables:
      @if_chosen@DRAFTS: $[ dependencies.changes.outputs['list.artifact'] ]
    steps:
      - checkout: self
        clean: true # An agent of your own would upload an earlier build's records again.
      - bash: python3 -m pip install --target "$AGENT_TEMPDIRECTORY/uv" uv
        displayName: Set up uv
      # The cache task fails after the job if its folder does not exist.
      - bash: mkdir -p "$AGENT_TEMPDIRECTORY/accelci/results"
        displayName: Make the cache's folder
      - task: Cache@2
        inputs:
          path: $(Agent.TempDirectory)/accelci/results
          key: 'accelci | "$(ACCELCI_JOB)" | "$(Build.BuildId)"'
          restoreKeys: 'accelci | "$(ACCELCI_JOB)"'
      @if_chosen@- task: DownloadPipelineArtifact@2
        @if_chosen@inputs:
          @if_chosen@artifactName: $(DRAFTS)
          @if_chosen@targetPath: $(Agent.TempDirectory)/accelci-unchanged
      # >>> Your steps before each @job@ job's session.
      # <<<
      # With exec, a cancellation's signal reaches nox and not a shell.
      - bash: >-
          ACCELCI_ARTIFACT_NAME="$ACCELCI_JOB-attempt$SYSTEM_JOBATTEMPT"
          exec "$AGENT_TEMPDIRECTORY/uv/bin/uvx" nox -s "$SESSION"
        displayName: Test
        workingDirectory: @folder@
        env:
          ACCELCI_HALT: ${{ parameters.haltForConnection }}
          ACCELCI_CACHE_DIR: $(Agent.TempDirectory)/accelci
          @if_chosen@ACCELCI_UNCHANGED: $(Agent.TempDirectory)/accelci-unchanged
@secrets@
      # An artifact cannot be replaced, so a rerun needs a name of its own.
      - publish: @artifacts@
        artifact: $(ACCELCI_JOB)-attempt$(System.JobAttempt)
        condition: always()
      # >>> Your steps after each @job@ job's session.
      # <<<
