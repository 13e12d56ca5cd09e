- uses: @CHECKOUT@
  with:
    persist-credentials: false
- uses: @SETUP_UV@
  with:
    enable-cache: false
- name: Install envpin
  run: |
    uv venv --python 3.12 "$RUNNER_TEMP/envpin"
    uv pip install --python "$RUNNER_TEMP/envpin" @INSTALL@
    echo "$RUNNER_TEMP/envpin/bin" >> "$GITHUB_PATH"
