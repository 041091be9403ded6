# docker build -t sidecar .
# docker build -t sidecar --build-arg EXTRAS=pulsar .

FROM python:3.14-slim AS build
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY sidecar sidecar
RUN python -m venv /opt/sidecar \
    && /opt/sidecar/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt \
        ".[gcp,msk,otel,redis${EXTRAS:+,$EXTRAS}]" \
    && /opt/sidecar/bin/pip uninstall --yes pip

FROM python:3.14-slim
COPY --from=build /opt/sidecar /opt/sidecar
ENV PATH=/opt/sidecar/bin:$PATH
# Proves the install, and leaves the standard library's bytecode, which a read-only root could not write.
RUN sidecar serve --help > /dev/null
# A number, so that Kubernetes can enforce runAsNonRoot.
USER 10001:10001
ENTRYPOINT ["sidecar"]
CMD ["serve"]
