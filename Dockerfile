FROM python:3.12-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY services services
COPY topology topology
COPY schemas schemas
RUN python -m venv /opt/tekhen \
    && /opt/tekhen/bin/pip install --no-cache-dir --constraint requirements.txt .

FROM python:3.12-slim-bookworm
RUN useradd --create-home --uid 10001 tekhen && install -d -o tekhen -g tekhen /data
COPY --from=build /opt/tekhen /opt/tekhen
ENV PATH=/opt/tekhen/bin:$PATH \
    TEKHEN_DATA_DIR=/data \
    OBELISK__API__LISTENING_ADDR=0.0.0.0:5005 \
    OBELISK__EXTERNAL__LISTENING_ADDR=0.0.0.0:9090
USER tekhen
VOLUME /data
EXPOSE 5005 9090
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:5005/readyz')"]
ENTRYPOINT ["tekhen"]
CMD ["server", "run"]
