name: test

on: [push, pull_request]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  CARGO_PROFILE_DEV_DEBUG: "false"

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # The tests name Debian's packages, and some of them make namespaces and mounts.
    container:
      image: rust:1-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: tests/run

  windows:
    runs-on: windows-latest
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      GPUHOST_TEST_MAY_EDIT_REGISTRY: "1"
      # The others need a POSIX shell, /proc or MinGW.
      PACKAGES: --locked --workspace --exclude gpuhost-release-tests --exclude gpuhost-benchmark --exclude gpuhost-c-tests
    steps:
      - uses: actions/checkout@v4
      - name: Install Intel's OpenCL driver for the CPU, which brings the Khronos loader
        run: |
          python -m pip install numpy
          python -m pip download --no-deps --dest wheels intel-opencl-rt==2026.2.1 tbb==2023.2.0
          for wheel in wheels/*.whl; do 7z e -y '-oC:\intel' "$wheel" '*/Library/bin/*'; done
          cp /c/intel/OpenCL.dll /c/Windows/System32/
          MSYS_NO_PATHCONV=1 reg add 'HKLM\SOFTWARE\Khronos\OpenCL\Vendors' /f /v 'C:\intel\intelocl64.dll' /t REG_DWORD /d 0
      - name: Build and test with MSVC
        run: |
          read -ra packages <<<"$PACKAGES"
          cargo clippy "${packages[@]}" --all-targets -- -D warnings
          cargo build "${packages[@]}" --all-targets
          cargo test "${packages[@]}" --no-fail-fast --lib --bins --tests -- --skip an_elevated_process

  macos:
    runs-on: macos-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: cargo check --locked --package gpuhost --package gpuhost-c
      - run: cargo test --locked --package gpuhost --test other_system -- --ignored
