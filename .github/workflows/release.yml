# A tag such as v0.1.0 drafts a release with binaries, wheels and images. A run by hand only builds and tests them.
# To push the two-architecture image too, set the variable IMAGE, such as registry.example/team/outrigger, and the
# secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    # Named, so that it gets pipefail.
    shell: bash

jobs:
  versions:
    runs-on: ubuntu-24.04
    outputs:
      outrigger: ${{ steps.read.outputs.outrigger }}
      rust: ${{ steps.read.outputs.rust }}
      maturin: ${{ steps.read.outputs.maturin }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Read the versions, and check the tag
        id: read
        run: |
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml says $version"
            exit 1
          fi
          {
            echo "outrigger=$version"
            sed -n 's/^rust-version = "\(.*\)"$/rust=\1/p' Cargo.toml
            sed -n 's/^maturin==/maturin=v/p' tests/interop/pins/wheel.txt
          } >>"$GITHUB_OUTPUT"

  wheel:
    needs: versions
    strategy:
      fail-fast: false
      # Each on its own architecture, so that what is built can be run.
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {runner: macos-15-intel, target: x86_64-apple-darwin}
          - {runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # On Linux the build runs in a container as root, and would leave a target/ that the tests cannot write to.
      - run: mkdir -p target/interop
      - uses: PyO3/maturin-action@v1
        with:
          maturin-version: ${{ needs.versions.outputs.maturin }}
          rust-toolchain: ${{ needs.versions.outputs.rust }}
          target: ${{ matrix.target }}
          # The oldest glibc to run on. macOS ignores it.
          manylinux: "2_28"
          args: --profile dist --out wheels
      - name: Test the wheel
        run: OUTRIGGER_WHEEL=$(echo wheels/*.whl) tests/interop/run wheel
      - name: Pack the wheel's binary by itself
        env:
          NAME: outrigger-${{ needs.versions.outputs.outrigger }}-${{ matrix.target }}
        run: |
          mkdir assets "$NAME"
          cp wheels/*.whl assets
          unzip -j wheels/*.whl '*.data/scripts/outrigger' -d "$NAME"
          cp LICENSE "$NAME"
          "$NAME/outrigger" --version
          tar -czf "assets/$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: assets
          if-no-files-found: error

  image:
    needs: versions
    strategy:
      fail-fast: false
      # Emulated, the compiler would take hours.
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      TAG: outrigger:${{ needs.versions.outputs.outrigger }}-${{ matrix.architecture }}
      FILE: outrigger-${{ needs.versions.outputs.outrigger }}-image-${{ matrix.architecture }}.tar.gz
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --tag "$TAG" .
      - name: Check that it turns healthy and stops cleanly
        run: |
          trap 'docker logs gateway' EXIT
          docker run --detach --name gateway --network none --read-only \
            --env OUTRIGGER_UPSTREAM=http://127.0.0.1:9/v1 "$TAG"
          while [[ $(docker inspect --format '{{.State.Health.Status}}' gateway) == starting ]]; do sleep 1; done
          test "$(docker inspect --format '{{.State.Health.Status}}' gateway)" = healthy
          docker stop gateway
          test "$(docker wait gateway)" = 0
      - run: docker save "$TAG" | gzip >"$FILE"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: ${{ env.FILE }}
          if-no-files-found: error

  release:
    if: github.event_name == 'push'
    needs: [versions, wheel, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      VERSION: ${{ needs.versions.outputs.outrigger }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Push both images under one name
        if: vars.IMAGE != ''
        env:
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_PASSWORD"
          for architecture in amd64 arm64; do
            docker load --input "outrigger-$VERSION-image-$architecture.tar.gz"
            docker tag "outrigger:$VERSION-$architecture" "$IMAGE:$VERSION-$architecture"
            docker push "$IMAGE:$VERSION-$architecture"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum outrigger-* >SHA256SUMS
          gh release create "v$VERSION" --draft --verify-tag --generate-notes outrigger-* SHA256SUMS
