# From the repository's root:
#   docker build -f deploy/Dockerfile --target gate -t exitgate .
#   docker build -f deploy/Dockerfile --target agent -t exitgate-agent .
# BASE needs Python 3.12 or newer, and either apt-get or the programs that are installed below.
ARG BASE=python:3.12-slim

FROM ${BASE} AS base
# Official images ship without bytecode, which a read-only root could never cache.
RUN python3 -m compileall -q -x '/(test|tests|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
ENV PATH=/opt/exitgate/bin:${PATH}

FROM base AS source
# Yours, if you use a mirror or a folder of wheels. They stay out of the final images.
ARG PIP_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
COPY . /source
RUN python3 -m venv /opt/exitgate \
    && pip wheel --quiet --no-cache-dir --wheel-dir /wheels --constraint /source/constraints.txt \
       '/source[anthropic,aws,openai,redis,vault]'

FROM source AS gate-build
RUN pip install --quiet --no-index --find-links /wheels 'exitgate[aws,redis,vault]'

FROM source AS agent-build
RUN pip install --quiet --no-index --find-links /wheels 'exitgate[anthropic,openai]' \
    && install -m 755 /source/deploy/agent-entrypoint /opt/exitgate/bin

FROM base AS gate
# nft is for the init container that locks a pod's network.
RUN command -v nft || (apt-get update -qq && apt-get install -y -qq --no-install-recommends nftables \
    && rm -rf /var/lib/apt/lists)
RUN install -d -o 65532 -g 65532 /var/lib/exitgate /run/exitgate /exitgate
COPY --from=gate-build /opt/exitgate /opt/exitgate
ENV EXITGATE_STATE=/var/lib/exitgate/state EXITGATE_ADMIN=127.0.0.1:9090
USER 65532:65532
HEALTHCHECK --interval=5s --start-period=20s CMD ["python3", "-I", "-S", "-c", \
    "import http.client as h, os; c = h.HTTPConnection(os.environ['EXITGATE_ADMIN'], timeout=3); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["exitgate"]
CMD ["serve", "-p", "/etc/exitgate/policy.yaml"]

FROM base AS agent
RUN (command -v git && command -v curl) || (apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends curl git && rm -rf /var/lib/apt/lists)
# In a pod, /work is a volume that belongs to root, where git would refuse to keep a repository.
RUN install -d -o 1000 -g 1000 /work && git config --system safe.directory /work \
    && (id 1000 || echo agent:x:1000:1000::/tmp:/bin/sh >> /etc/passwd) \
    && (grep -qs :x:1000: /etc/group || echo agent:x:1000: >> /etc/group)
COPY --from=agent-build /opt/exitgate /opt/exitgate
ENV HOME=/tmp
USER 1000:1000
WORKDIR /work
# Healthy while its gate answers.
HEALTHCHECK --interval=30s CMD ["agent-entrypoint", "python3", "-c", "from exitgate.sandbox.inside import gate; gate()"]
ENTRYPOINT ["agent-entrypoint"]
CMD ["exitgate-agent"]
