# builder for the machine that the engine runs on, such as the Linux VM of macOS or Windows.
# docs/hosts.md has the commands, and says what the image needs from the engine.
ARG BASE=docker.io/library/debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates debian-archive-keyring git mount python3-venv qemu-user \
    && find /usr/bin -name 'qemu-*' ! -name qemu-arm ! -name qemu-aarch64 -delete \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

# Such as [farm] or [sign].
ARG EXTRAS=""
COPY . /usr/src/builder/
RUN python3 -m venv /opt/builder \
    && /opt/builder/bin/pip install --no-cache-dir "/usr/src/builder${EXTRAS}" \
    && install -d -m 1777 /work /var/cache/builder

ENV BUILDER_CACHE_DIR=/var/cache/builder PATH=/opt/builder/bin:$PATH
WORKDIR /work
ENTRYPOINT ["/opt/builder/bin/builder"]
CMD ["--help"]
