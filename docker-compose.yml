# CITY=berkeley docker compose up     collect, in the car
# docker compose run --rm demo        the same on simulated sensors
# docker compose run --rm test        the test suite
name: depthrig

x-common: &common
  build: &build
    context: .
    dockerfile: docker/Dockerfile
    network: host
  init: true
  # The LiDAR announces itself by broadcast. ROS still listens on loopback alone (ROS_IP in the image).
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

services:
  collect:
    <<: *common
    restart: unless-stopped
    command:
      - roslaunch
      - depthrig
      - collect.launch
      - city:=${CITY:-}
      - geometry:=${GEOMETRY:-paper}
      - limit:=${LIMIT:-0}
    volumes:
      - ./calibration:/opt/depthrig/calibration:ro
      - ${DATA:-./data}:/opt/depthrig/data
    healthcheck:
      test: [CMD, catkin_ws/devel/env.sh, catkin_ws/devel/lib/depthrig/health]
      interval: 30s
      timeout: 15s
      start_period: 30s

  demo:
    <<: *common
    profiles: [demo]
    command: [scripts/demo]
    volumes:
      - ./calibration:/opt/depthrig/calibration:ro
      - ./demo:/opt/depthrig/demo

  test:
    <<: *common
    profiles: [test]
    build:
      <<: *build
      args: {SETUP: --test}
    entrypoint: [scripts/test]
    command: []
    cap_drop: []
    network_mode: none
