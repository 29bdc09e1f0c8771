# The jobs come from accelci's config: `accelci matrix --format azure` prints them.
trigger: [@branch@]
@more@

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

@stages@
  - job: report
    displayName: Merge the results
    dependsOn: [@jobs@]
    condition: always()
    pool:
      vmImage: ubuntu-latest
    variables:
      JOBS: $[ dependencies.matrix.outputs['list.jobs'] ]
@results@
    steps:
      - checkout: self
      - bash: pipx install uv
        displayName: Set up uv
      - task: DownloadPipelineArtifact@2
        inputs:
          targetPath: $(Pipeline.Workspace)/records
      - task: DownloadPipelineArtifact@2
        displayName: Fetch the default branch's cost figures
        condition: and(succeeded(), eq(variables['Build.Reason'], 'PullRequest'))
        continueOnError: true
        inputs:
          buildType: specific
          project: $(System.TeamProjectId)
          definition: $(System.DefinitionId)
          buildVersionToDownload: latestFromBranch
          branchName: @ref@
          itemPattern: '**/run.json'
          targetPath: $(Pipeline.Workspace)/base
      - bash: >-
          uvx nox -s ci_report -- "$PIPELINE_WORKSPACE/records" --base "$PIPELINE_WORKSPACE/base"
          --jobs "$JOBS"
@result_options@
        workingDirectory: @folder@
      # >>> Your steps after the report.
      # <<<
