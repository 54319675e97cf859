# Pushing a tag such as v0.1.0 publishes the image, the chart and the packages. See CONTRIBUTING.md.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, architecture: amd64}
          - {runner: ubuntu-24.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: anchore/sbom-action/download-syft@e22c389904149dbc22b58101806040fa8d37a610 # v0.24.0
      - name: Test
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 test --locked
      - name: Build one binary for the image and the packages
        run: |
          docker build --file deploy/Dockerfile --target binary --output dist/binary .
          version=${GITHUB_REF_NAME#v}
          test "$(dist/binary/goodput --version)" = "goodput $version"
          grep -Fx "version: $version" deploy/chart/Chart.yaml
          grep -Fx "appVersion: $version" deploy/chart/Chart.yaml
      - name: Build the packages and the image
        run: |
          name=goodput_${GITHUB_REF_NAME#v}_$ARCHITECTURE
          export MAINTAINER="$GITHUB_REPOSITORY_OWNER <$GITHUB_REPOSITORY_OWNER@users.noreply.github.com>"
          deploy/debian/build dist/binary/goodput dist/out
          tar --owner=0 --group=0 -czf "dist/out/$name.tar.gz" LICENSE \
            -C "$PWD/deploy" goodput.service -C "$PWD/dist/binary" goodput
          syft scan file:dist/binary/goodput --output "spdx-json=dist/out/$name.spdx.json"
          docker build --file deploy/Dockerfile --build-context binary=dist/binary --tag "goodput:$ARCHITECTURE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker save --output "dist/out/image-$ARCHITECTURE.tar" "goodput:$ARCHITECTURE"
      - name: Smoke-test the image and the package
        run: |
          docker run --rm --read-only "goodput:$ARCHITECTURE" demo
          sudo apt-get install ./dist/out/*.deb
          systemctl is-active goodput
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7
        with:
          name: ${{ matrix.architecture }}
          path: dist/out
          if-no-files-found: error

  # A separate job, so that no dependency's code runs with the permissions to publish and sign.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write # the release
      packages: write # the image and the chart
      id-token: write # keyless signing
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: anchore/sbom-action/download-syft@e22c389904149dbc22b58101806040fa8d37a610 # v0.24.0
      - uses: sigstore/cosign-installer@6f9f17788090df1f26f669e9d70d6ae9567deba6 # v4.1.2
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: dist
          merge-multiple: true
      - name: Log in
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Push and sign the image and the chart
        run: |
          version=${GITHUB_REF_NAME#v} registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          image=$registry/goodput
          digest_of() { docker buildx imagetools inspect "$1" --format '{{json .Manifest}}' | jq -er .digest; }

          parts=()
          for architecture in amd64 arm64; do
            docker load --input "dist/image-$architecture.tar"
            rm "dist/image-$architecture.tar"
            docker tag "goodput:$architecture" "$image:$version-$architecture"
            docker push "$image:$version-$architecture"
            part=$image@$(digest_of "$image:$version-$architecture")
            sbom=dist/goodput_${version}_$architecture.image.spdx.json
            syft scan "registry:$part" --platform "linux/$architecture" --output "spdx-json=$sbom"
            cosign attest --yes --type spdxjson --predicate "$sbom" "$part"
            parts+=("$part")
          done
          docker buildx imagetools create --tag "$image:$version" "${parts[@]}"
          digest=$(digest_of "$image:$version")
          cosign sign --yes --recursive "$image@$digest"

          deploy/package-chart "$image" "$digest" dist
          pushed=$(helm push "dist/goodput-$version.tgz" "oci://$registry/charts" 2>&1 | tee /dev/stderr)
          cosign sign --yes "$registry/charts/goodput@$(sed -n 's/^Digest: //p' <<<"$pushed")"
      - name: Sign and release the files
        working-directory: dist
        run: |
          sha256sum -- * >../SHA256SUMS
          mv ../SHA256SUMS .
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          is_prerelease=$([[ $GITHUB_REF_NAME == *-* ]] && echo true || echo false)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$is_prerelease" ./*
