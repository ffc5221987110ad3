# From the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.11-slim-bookworm

# The system's python3 is what dry runs use.
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl libseccomp2 procps python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ailab \
    && install -d -o ailab -m 700 /var/lib/ailab

# The address of PyTorch's index of CPU builds. Without it, the image is several GB larger.
ARG TORCH_INDEX=""
COPY requirements.txt /src/
RUN if [ -n "$TORCH_INDEX" ]; then pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0; fi \
    && pip install --no-cache-dir -r /src/requirements.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src

USER ailab
ENV AILAB_HOME=/var/lib/ailab HF_HOME=/var/lib/ailab/models
VOLUME /var/lib/ailab
EXPOSE 8084
HEALTHCHECK CMD ["curl", "-fsS", "http://localhost:8084/health"]
CMD ["ailab", "up", "--host", "0.0.0.0"]
