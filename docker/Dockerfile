# Debian's ROS 1 and the same scripts/setup that a bare machine runs.
FROM debian:bookworm-slim
# --test makes the image that runs scripts/test.
ARG SETUP=--car
ENV DEPTHRIG_IMAGE=1 LANG=C.UTF-8 PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/var/cache/depthrig/numba \
    XDG_CACHE_HOME=/var/cache
WORKDIR /opt/depthrig

COPY pyproject.toml constraints.txt ./
COPY scripts/setup scripts/
RUN scripts/setup $SETUP --dependencies && rm -rf /var/lib/apt/lists/*

COPY . .
RUN scripts/setup $SETUP && .venv/bin/python -m compileall -q catkin_ws/src/depthrig/src \
    && chmod -R a+rX catkin_ws docker launch scripts && chmod -R a+rwX /var/cache/depthrig
# No rosout node: nothing reads it, and its control port would open on every interface whatever ROS_IP says.
RUN sed -i '/<node .*rosout/d' /etc/ros/roscore.xml

ENV PATH=/opt/depthrig/.venv/bin:$PATH ROS_IP=127.0.0.1 ROS_MASTER_URI=http://127.0.0.1:11311
ENTRYPOINT ["/opt/depthrig/docker/entrypoint"]
CMD ["depthrig", "--help"]
