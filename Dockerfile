# On Linux, torch's wheel brings its own CUDA 13 libraries. A GPU needs `--gpus all`, and a driver of 580 or later.
ARG BASE=python:3.11-slim
FROM ${BASE}

# model.compile needs a C++ compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/lit-tennis
COPY constraints.txt pyproject.toml README.md LICENSE ./
COPY configs configs
COPY lit_tennis lit_tennis
RUN pip install --no-cache-dir --constraint constraints.txt .

RUN useradd --create-home --uid 1000 player && install -d --owner player /home/player/mlruns
USER player
WORKDIR /home/player
ENV NUMBA_CACHE_DIR=/tmp/numba LIT_TENNIS_CACHE=/home/player/mlruns/.compiled
VOLUME /home/player/mlruns

ENTRYPOINT ["lit-tennis"]
CMD ["fit", "--config", "d4pg"]
