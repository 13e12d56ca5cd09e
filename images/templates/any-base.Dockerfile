# The base is your own: become root, and add a Python with its headers if it has none.
# hadolint ignore=DL3002
USER 0
# In NVIDIA's images, compat/ holds a driver that the runtime would prefer to the host's, and GeForce cards refuse.
RUN rm -rf /usr/local/cuda/compat*
# hadolint ignore=DL3008
RUN if ! python3 -c "import ensurepip, os, sysconfig; os.stat(sysconfig.get_config_var('INCLUDEPY') + '/Python.h')"; then \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates python3-dev python3-venv \
      && rm -rf /var/lib/apt/lists/*; \
    fi
