# One image for the head and the workers. From the repository's root:
#   docker build -f deploy/cluster/Dockerfile -t planfleet .
# On Linux, PyPI's torch brings CUDA's libraries, so the host needs only NVIDIA driver 580 or later.
FROM python:3.11-slim-bookworm

# g++ compiles the networks, and Triton finds Python's headers in this image. The GL libraries are
# for rendering, wget for KubeRay's health probes, and ssh, rsync and tmux for Ray's launcher.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ libegl1 libgl1-mesa-dri libopengl0 openssh-client rsync tmux wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/planfleet
RUN pip install --no-cache-dir -c /opt/planfleet/constraints.txt '/opt/planfleet[cluster,s3,sweep,wandb]' \
    && useradd --create-home --uid 1000 planfleet

# Ray's launcher mounts its token under this HOME, or else under /root.
ENV HOME=/home/planfleet MUJOCO_GL=egl RAY_USAGE_STATS_ENABLED=0
# NVIDIA's runtime gives a container no GPU unless it asks. Kubernetes overrides the first.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
USER planfleet
WORKDIR /home/planfleet
CMD ["planfleet", "doctor"]
