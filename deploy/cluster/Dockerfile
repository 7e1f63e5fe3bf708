# One image for the head and the workers. From the repository's root:
#   docker build -f deploy/cluster/Dockerfile -t planfleet .
# On Linux, PyPI's torch brings CUDA's libraries, so the host needs only NVIDIA driver 580 or later.
FROM python:3.11-slim-bookworm

# g++ compiles the networks, the GL libraries are for rendering, wget for KubeRay's health probes,
# and ssh and rsync for Ray's launcher.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ libegl1 libgl1-mesa-dri libopengl0 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/planfleet
RUN pip install --no-cache-dir -c /opt/planfleet/constraints.txt '/opt/planfleet[cluster]' \
    && useradd --create-home --uid 1000 planfleet

ENV MUJOCO_GL=egl NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics RAY_USAGE_STATS_ENABLED=0
USER planfleet
WORKDIR /home/planfleet
CMD ["planfleet", "doctor"]
