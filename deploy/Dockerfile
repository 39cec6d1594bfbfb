# From the repository's root: docker build -f deploy/Dockerfile -t fabsleuth .
FROM python:3.12-slim AS build
COPY pyproject.toml requirements.lock README.md /source/
COPY src /source/src
RUN python -m venv /opt/fabsleuth \
    && /opt/fabsleuth/bin/pip install --no-cache-dir -c /source/requirements.lock "/source[postgresql,trino]"

FROM python:3.12-slim
COPY --from=build /opt/fabsleuth /opt/fabsleuth
# Any UID can run this: all that it writes lies in /data, and it needs no entry in /etc/passwd.
RUN mkdir -m 1777 /data
ENV PATH=/opt/fabsleuth/bin:$PATH \
    USER=fabsleuth \
    HOME=/data/home \
    FABSLEUTH_WORKSPACE=/data/workspace
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz', timeout=5)"]
ENTRYPOINT ["fabsleuth"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
