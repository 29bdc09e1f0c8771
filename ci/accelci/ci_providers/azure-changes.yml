  # For a pull request, this finds the tests that the chips have passed as they are now.
  - job: changes
    displayName: Choose the tests for the chips
    dependsOn: [@needs@]
    condition: >-
      and(
        not(canceled()),
@have_passed@
        in(dependencies.matrix.result, 'Succeeded', 'SucceededWithIssues')
      )
    pool:
      vmImage: ubuntu-latest
    variables:
      JOBS: $[ dependencies.matrix.outputs['list.jobs'] ]
    steps:
      - checkout: self
      - bash: pipx install uv
        displayName: Set up uv
      - task: DownloadPipelineArtifact@2
        inputs:
          itemPattern: '**/run.json'
          targetPath: $(Pipeline.Workspace)/records
      - task: DownloadPipelineArtifact@2
        displayName: Fetch the default branch's records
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
      # >>> Your steps before the choice of tests.
      # <<<
      - bash: >-
          uvx nox -s ci_changes -- "$PIPELINE_WORKSPACE/records" --jobs "$JOBS"
          --base "$PIPELINE_WORKSPACE/base" --output "$PIPELINE_WORKSPACE/unchanged"
        name: list
        workingDirectory: @folder@
      - publish: $(Pipeline.Workspace)/unchanged
        artifact: $(list.artifact)
