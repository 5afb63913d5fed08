# Builds the release for each platform, and publishes it when a tag such as v0.1.0 is pushed.
# PyPI and npm must first be told to trust this workflow in the environment `release`; it holds no token.
# npm can be told that only of a package that exists, so publish the first version of each by hand.
name: release

on:
  push:
    tags: ["v*"]
  # By hand it only builds.
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - run: rustup toolchain install 1.95 --profile minimal --target wasm32-unknown-unknown --no-self-update && rustup default 1.95
      - run: pip install -r packaging/requirements.txt
      - run: python packaging/build.py
      - name: Verify a log with the wheel
        run: |
          pip install dist/*.whl
          mcp-receipt verify test-vectors/recorded/filesystem.cbor --signer test-vectors/recorded/filesystem.vkey
      - name: Keep the files that are the same everywhere only once
        if: matrix.runner != 'ubuntu-24.04'
        run: rm dist/mcp-receipt-[0-9]*.tgz dist/*.html
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/mcp?receipt*

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - name: Check the tag, and sum the files
        run: |
          test -f "mcp-receipt-${GITHUB_REF_NAME#v}.tgz"
          sha256sum mcp?receipt* >SHA256SUMS
          mkdir wheels && cp ./*.whl wheels
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
          skip-existing: true
      - name: Publish to npm, the platforms first
        run: for package in ./mcp-receipt-[a-z]*.tgz ./mcp-receipt-[0-9]*.tgz; do npm publish "$package"; done
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag mcp?receipt* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
