# One image for both services. Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t howdeep:0.2.0 .
# CUDA's libraries come with torch's wheel, so the host needs only NVIDIA's driver and toolkit.
FROM python:3.11.13-slim-bookworm

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY proto proto
COPY services services
COPY client client
RUN python -m venv /opt/howdeep
ENV PATH=/opt/howdeep/bin:$PATH
# The cache spares the next build several GB of downloads, and is no part of the image.
RUN --mount=type=cache,target=/root/.cache/pip pip install -c constraints.txt .

RUN useradd --uid 10001 --create-home howdeep && install -d -o howdeep -g howdeep /data
# Lets HOWDEEP_PUBLISHED_ON, in place of --host, decide whether a key is needed.
RUN touch /etc/howdeep-image
USER 10001
WORKDIR /data
# The image has no C compiler, which the kernels that torch makes on the fly would need.
ENV HOWDEEP_HOME=/data \
    TORCH_DISABLE_NATIVE_JIT=1 \
    HF_HOME=/data/huggingface \
    TORCH_HOME=/data/torch \
    NUMBA_CACHE_DIR=/data/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1
EXPOSE 8000 8001
CMD ["howdeep", "--help"]
