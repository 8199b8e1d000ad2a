name: build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  native:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Mesa's lavapipe and Windows' WARP are software drivers.
          - { os: ubuntu-22.04, backend: vulkan }
          - { os: windows-latest, backend: dx12 }
          - { os: macos-latest, backend: metal }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers

      - name: Build the command
        run: |
          cargo install --locked --path . --root dist --target-dir target --no-track
          mkdir dist/completions
          for shell in bash elvish fish powershell zsh; do
            dist/bin/anywarp completions "$shell" >"dist/completions/anywarp.$shell"
          done
          cp README.md LICENSE-* dist

      # A backend that is named and missing is a failure.
      - name: Parity
        run: |
          dist/bin/anywarp doctor
          for backend in cpu ${{ matrix.backend }}; do
            dist/bin/anywarp parity --backend "$backend"
            dist/bin/anywarp parity tests/ops --backend "$backend"
            dist/bin/anywarp flow examples/sample/frame1.png examples/sample/frame2.png -o flow.flo --backend "$backend" --verify
          done

      - name: Build the C library and its example
        run: |
          cmake -S bindings/c -B build/library
          cmake --build build/library --config Release
          cmake --install build/library --config Release --prefix dist
          cmake -S examples/c -B build/example -DCMAKE_PREFIX_PATH="$GITHUB_WORKSPACE/dist"
          cmake --build build/example --config Release
          "$(find build/example -type f \( -name flow_static -o -name flow_static.exe \))"

      # An artifact would lose the files' modes.
      - run: tar czf "anywarp-$RUNNER_OS-$RUNNER_ARCH.tar.gz" -C dist .
      - uses: actions/upload-artifact@v4
        with:
          name: anywarp-${{ runner.os }}-${{ runner.arch }}
          path: anywarp-*.tar.gz

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out wheels
          manylinux: "2_28"
      - name: Run it
        run: |
          python -m pip install wheels/*.whl
          python -c 'import anywarp; print(anywarp.Flow()("examples/sample/frame1.png", "examples/sample/frame2.png").shape)'
          anywarp parity --backend cpu
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ runner.os }}-${{ runner.arch }}
          path: wheels/*.whl
