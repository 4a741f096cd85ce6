name: Skills

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions: {}

# A new commit ends a pull request's run. Each push to main keeps its own, since it covers only its own change.
concurrency:
  group: skills-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  skills:
    uses: ./.github/workflows/benchmark.yml
    permissions:
      contents: read
      pull-requests: write
    with:
      options: --budget 5
    secrets:
      ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
