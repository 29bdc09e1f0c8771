# The jobs come from accelci's config: `accelci matrix --format azure` prints them.
trigger: [@branch@]

parameters:
  - name: haltForConnection
    displayName: Wait for `accelci attach`, before the tests or when they fail?
    type: string
    default: never
    values: [never, before-tests, on-failure]

jobs:
  - job: matrix
    displayName: List the jobs
    pool:
      vmImage: ubuntu-latest
    steps:
      - checkout: self
      - bash: pipx install uv
        displayName: Set up uv
      - bash: uvx nox -s ci_matrix
        name: list
        workingDirectory: @folder@

  - job: test
    dependsOn: matrix
    timeoutInMinutes: 180
    strategy:
      matrix: $[ dependencies.matrix.outputs['list.matrix'] ]
    pool:
      name: $(POOL)
      vmImage: $(IMAGE)
    container: $[ variables['CONTAINER'] ]
    steps:
      - checkout: self
      - bash: python3 -m pip install --target "$AGENT_TEMPDIRECTORY/uv" uv
        displayName: Set up uv
      - task: Cache@2
        inputs:
          path: $(Agent.TempDirectory)/accelci/results
          key: 'accelci | "$(ACCELCI_ARTIFACT_NAME)" | "$(Build.BuildId)"'
          restoreKeys: 'accelci | "$(ACCELCI_ARTIFACT_NAME)"'
      # With exec, a cancellation's signal reaches nox and not a shell.
      - bash: exec "$AGENT_TEMPDIRECTORY/uv/bin/uvx" nox -s "$SESSION"
        displayName: Test
        workingDirectory: @folder@
        env:
          ACCELCI_HALT: ${{ parameters.haltForConnection }}
          ACCELCI_CACHE_DIR: $(Agent.TempDirectory)/accelci
      - publish: @artifacts@
        artifact: $(ACCELCI_ARTIFACT_NAME)
        condition: always()

  - job: report
    displayName: Merge the results
    dependsOn: test
    condition: succeededOrFailed()
    pool:
      vmImage: ubuntu-latest
    steps:
      - checkout: self
      - bash: pipx install uv
        displayName: Set up uv
      - task: DownloadPipelineArtifact@2
        inputs:
          targetPath: $(Pipeline.Workspace)/records
      - bash: uvx nox -s ci_report -- "$PIPELINE_WORKSPACE/records"
        workingDirectory: @folder@
