# A tag such as v0.1.0 pushes the image and drafts a release. A run by hand only builds the files.
# docs/release.md names the variables and the secret that it needs.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"
  REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}

jobs:
  settings:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check the image's repository and the tag
        run: |
          : "${REPOSITORY:?set the variable IMAGE_REPOSITORY}"
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_TYPE == tag && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version."
            exit 1
          fi

  command-line:
    needs: settings
    strategy:
      matrix:
        include:
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          # With the C runtime linked in, users need no Visual C++ Redistributable.
          - { runner: windows-2025, target: x86_64-pc-windows-msvc, suffix: .exe, rustflags: -C target-feature=+crt-static }
    runs-on: ${{ matrix.runner }}
    env:
      BINARY: target/${{ matrix.target }}/release/holdfast${{ matrix.suffix }}
      CARGO_BUILD_TARGET: ${{ matrix.target }}
      RUSTFLAGS: ${{ matrix.rustflags }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$CARGO_BUILD_TARGET" --no-self-update
      - run: cargo build --locked --release --package holdfast
      - name: Check that it runs
        run: echo '{}' | "$BINARY" check-config -
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.target }}
          path: ${{ env.BINARY }}
          if-no-files-found: error

  dist:
    needs: command-line
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu --no-self-update
      - run: sudo apt-get update && sudo apt-get install --yes gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - uses: actions/download-artifact@v8
        with:
          pattern: binary-*
          path: binaries
      - run: cargo xtask lint
      - run: >-
          cargo xtask dist --repository "$REPOSITORY" --binary binaries/*/holdfast*
          --download-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: target/dist
          if-no-files-found: error

  # The one job with credentials. It builds nothing, so no dependency's build script sees them.
  publish:
    needs: dist
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
      - run: sha256sum --check --strict SHA256SUMS
      - name: Push the image
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          REGISTRY_AUTH_FILE: ${{ runner.temp }}/auth.json
        run: |
          version=${GITHUB_REF_NAME#v}
          skopeo login --username "$REGISTRY_USER" --password-stdin "${REPOSITORY%%/*}" <<< "$REGISTRY_PASSWORD"
          skopeo copy --all --digestfile "$RUNNER_TEMP/digest" \
            "oci-archive:holdfast-$version-image.tar" "docker://$REPOSITORY:$version"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          image="$REPOSITORY:${GITHUB_REF_NAME#v}@$(cat "$RUNNER_TEMP/digest")"
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "Image: $image" ./*
