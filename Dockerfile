# On Linux, torch's wheel brings its own CUDA libraries, so `docker run --gpus all` is all that a GPU needs.
FROM python:3.11-slim

WORKDIR /opt/lit-tennis
COPY constraints.txt ./
RUN pip install --no-cache-dir --requirement constraints.txt

COPY pyproject.toml README.md LICENSE ./
COPY configs configs
COPY lit_tennis lit_tennis
RUN pip install --no-cache-dir --no-deps .

RUN useradd --create-home --uid 1000 player && install -d --owner player /home/player/mlruns
USER player
WORKDIR /home/player
ENV NUMBA_CACHE_DIR=/tmp/numba
VOLUME /home/player/mlruns

ENTRYPOINT ["lit-tennis"]
CMD ["fit", "--config", "d4pg"]
