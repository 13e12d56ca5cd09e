# Publish a tag such as v0.2.0 as a GitHub release, once it has passed CI.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yml

  publish:
    needs: check
    runs-on: ubuntu-latest
    timeout-minutes: 15
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@c771a70e6277c0a99b617c7a806ffedaca235ff9 # v9.0.0
        with:
          enable-cache: false
      - name: Build, and try the wheel
        run: |
          test "v$(uv version --short)" = "$GITHUB_REF_NAME"
          uv build
          uv tool run --from dist/*.whl envpin matrix lint
      - name: Publish on GitHub
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tar.gz --generate-notes
      - name: Publish on PyPI
        if: vars.PUBLISH_ON_PYPI == 'true'
        run: uv publish --trusted-publishing always
