# CITY=berkeley docker compose up     collect, in the car
# docker compose --profile infer up   collect, and run the network in MODEL
# docker compose run --rm doctor      check the rig before a drive
# docker compose run --rm calibrate   guided calibration
# docker compose run --rm demo        collect from simulated sensors
# docker compose run --rm test        the test suite
# docs/drive.md lists the variables.
name: depthrig

x-build: &build
  context: .
  dockerfile: docker/Dockerfile
  network: host

x-common: &common
  # One image serves every service but `test`, so whatever was run at home also starts with no network.
  image: &image ${COMPOSE_PROJECT_NAME}-collect
  pull_policy: never
  init: true
  # The LiDAR announces itself by broadcast. ROS still keeps to loopback (ROS_IP in the image).
  network_mode: host
  # The entry point needs these to become an ordinary user; the nodes run with none.
  cap_drop: [ALL]
  cap_add: [CHOWN, KILL, SETGID, SETUID]
  security_opt: ["no-new-privileges:true"]
  # ROS 1 walks every possible descriptor when it starts a process.
  ulimits:
    nofile: {soft: 1024, hard: 4096}
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}
  stop_grace_period: 30s

# The whole of /dev, since a replugged camera is a new node. The rules open only video (81) and USB (189).
x-sensors: &sensors
  <<: *common
  build: *build
  device_cgroup_rules: ["c 81:* rw", "c 189:* rw"]
  group_add: ["${VIDEO_GID:-44}"]
x-mounts:
  - &dev /dev:/dev
  - &calibration ./calibration:/opt/depthrig/calibration:ro
  - &data
    type: bind
    source: ${DATA:-./data}
    target: /opt/depthrig/data
    bind: {create_host_path: true, propagation: "${DATA_PROPAGATION:-}"}
  - &city city:/run/depthrig
  - &vendor
    type: bind
    source: ${LIVOX_WS:-/dev/null}
    target: /opt/livox_ws
    read_only: true
    bind: {create_host_path: true}

volumes:
  city:

services:
  # Runs only when someone types `up`. Docker restarts `collect` alone after a reboot, and then it has no city.
  city:
    image: *image
    pull_policy: never
    network_mode: none
    cap_drop: [ALL]
    entrypoint: [docker/city, set]
    command: []
    environment:
      CITY: ${CITY:-}
    volumes: [*city]

  collect:
    <<: *sensors
    restart: unless-stopped
    # Other work on the computer must not cost frames.
    cpu_shares: 8192
    depends_on:
      city: {condition: service_completed_successfully}
    command:
      - docker/collect
      - rig:=${RIG:-calibration/rig.yaml}
      - geometry:=${GEOMETRY:-paper}
      - limit:=${LIMIT:-0}
      - camera:=${CAMERA:-}
      - max_exposure_ms:=${MAX_EXPOSURE_MS:-}
      - camera_latency_ms:=${CAMERA_LATENCY_MS:-}
      - lidar:=${LIDAR:-builtin}
      - lidar_code:=${LIDAR_CODE:-}
      - returns:=${RETURNS:-}
      - cities:=${CITIES:-}
      - gpsd:=${GPSD:-false}
      - goal:=${GOAL:-}
      - page_host:=${PAGE_HOST:-}
      - page_port:=${PAGE_PORT:-}
      - page_token:=${PAGE_TOKEN:-}
    environment: &master
      ROS_MASTER_URI: http://127.0.0.1:${ROS_PORT:-11311}
    volumes: [*dev, *calibration, *data, *city, *vendor]
    healthcheck:
      test: [CMD, docker/entrypoint, catkin_ws/devel/lib/depthrig/health]
      interval: 30s
      timeout: 15s
      start_period: 30s

  # It exits when the master restarts, and the restart policy joins it to the new one.
  infer:
    <<: *common
    profiles: [infer]
    restart: unless-stopped
    depends_on: [collect]
    cpu_shares: 64
    command:
      - roslaunch
      - --wait
      - --skip-log-check
      - depthrig
      - infer.launch
      - model:=model
      - rig:=${RIG:-calibration/rig.yaml}
      - threads:=${MODEL_THREADS:-0}
    environment: *master
    volumes:
      - *calibration
      - *data
      - type: bind
        source: ${MODEL:-./models/current}
        target: /opt/depthrig/model
        read_only: true
        bind: {create_host_path: true}

  doctor:
    <<: *sensors
    profiles: [doctor]
    command:
      - depthrig
      - doctor
      - --rig=${RIG:-calibration/rig.yaml}
      - --camera=${CAMERA:-}
      - --lidar-code=${LIDAR_CODE:-}
    volumes: [*dev, *calibration, *data]

  calibrate:
    <<: *sensors
    profiles: [calibrate]
    command:
      - roslaunch
      - depthrig
      - calibrate.launch
      - board:=${BOARD:-7x5}
      - square:=${SQUARE:-0.08}
      - lens:=${LENS:-}
      - camera:=${CAMERA:-}
      - lidar_code:=${LIDAR_CODE:-}
      - page_host:=${PAGE_HOST:-127.0.0.1}
      - simulate:=${SIMULATE:-false}
    environment: *master
    volumes:
      - *dev
      - ./calibration:/opt/depthrig/calibration
      - ./demo:/opt/depthrig/demo

  demo:
    <<: *common
    profiles: [demo]
    build: *build
    command: [scripts/demo]
    volumes:
      - *calibration
      - ./demo:/opt/depthrig/demo

  test:
    <<: *common
    profiles: [test]
    image: ${COMPOSE_PROJECT_NAME}-test
    build:
      <<: *build
      args: {SETUP: --test}
    entrypoint: [scripts/test]
    command: []
    cap_drop: []
    shm_size: 1g
