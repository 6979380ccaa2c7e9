# Copy this to .github/workflows/ in the engine's repository. The runner has raiden-perf, and a
# configuration whose `builds.allow` admits the runner's work folder.
name: Performance
on: pull_request

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: performance-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    # The hosts run the pull request's code, so not a fork's.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: known
      - name: Build both wheels
        run: |
          rm -rf wheels comment.md
          python -m pip wheel --no-deps --wheel-dir wheels/new ./new
          python -m pip wheel --no-deps --wheel-dir wheels/known ./known
      - name: Compare them
        run: >
          raiden-perf compare --build wheels/new --against wheels/known --budget-s 900
          --require-conclusive --junit performance.xml --markdown
          | tee comment.md "$GITHUB_STEP_SUMMARY"
      - name: Comment on the pull request
        if: ${{ !cancelled() && hashFiles('comment.md') != '' }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: '[ ! -s comment.md ] || gh pr comment "$PULL_REQUEST" --body-file comment.md'
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: performance
          path: performance.xml
