# It needs the pipeline variables SOURCE_OF_ACCELCI (a git+https URL) and AZURE_SUBSCRIPTION_ID.
trigger:
  branches:
    include: [main, release/*]
  paths:
    exclude: [.devcontainer/**, .github/**, docker/**, docs/**, "**/*.md"]

pr: none

jobs:
  - job: nodes
    pool: mscclpp-multi-node
    container: ghcr.io/microsoft/mscclpp/mscclpp:base-dev-cuda12.9
    timeoutInMinutes: 75
    cancelTimeoutInMinutes: 15
    steps:
      - task: DownloadSecureFile@1
        name: key
        inputs:
          secureFile: nodes.pem
      - bash: chmod 600 "$KEY_SECUREFILEPATH" && pip install "accelci[azure] @ $SOURCE"
        displayName: Set up accelci
        env:
          SOURCE: $(SOURCE_OF_ACCELCI)

      - task: AzureCLI@2
        displayName: Up, deploy, test, collect, down
        inputs:
          azureSubscription: mscclpp-ci-h100
          scriptType: bash
          scriptLocation: inlineScript
          inlineScript: exec nox -s nodes-h100
        env:
          SSH_KEY: $(key.secureFilePath)
          AZURE_TOKEN_CREDENTIALS: AzureCliCredential

      # A cancelled step is killed within seconds. This one has time to see the teardown through.
      - task: AzureCLI@2
        displayName: Make sure that the machines are deallocated
        condition: always()
        inputs:
          azureSubscription: mscclpp-ci-h100
          scriptType: bash
          scriptLocation: inlineScript
          inlineScript: accelci nodes.down
        env:
          AZURE_TOKEN_CREDENTIALS: AzureCliCredential
      - publish: test-artifacts
        condition: always()
