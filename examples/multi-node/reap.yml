# A second pipeline, for the runner that dies before it can give the machines back.
schedules:
  - cron: "0 * * * *"
    branches:
      include: [main]
    always: true
trigger: none
pr: none

pool:
  vmImage: ubuntu-latest
steps:
  - bash: pipx install "accelci[azure] @ $SOURCE"
    env:
      SOURCE: $(SOURCE_OF_ACCELCI)
  - task: AzureCLI@2
    inputs:
      azureSubscription: mscclpp-ci-h100
      scriptType: bash
      scriptLocation: inlineScript
      inlineScript: accelci nodes.reap
