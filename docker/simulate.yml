# The car's own services on simulated devices, with a master and an output folder of their own:
#
#   docker compose -f docker-compose.yml -f docker/simulate.yml up
name: depthrig-simulated

services:
  collect:
    environment: &simulated
      SIMULATE: "true"
      ROS_HOME: /tmp/ros # keeps the rendered street across restarts
      ROS_MASTER_URI: http://127.0.0.1:${ROS_PORT:-11312}
    volumes: &data
      - type: bind
        source: ${SIMULATED_DATA:-./demo/data}
        target: /opt/depthrig/data
        bind: {create_host_path: true, propagation: "${DATA_PROPAGATION:-}"}

  infer:
    command:
      - roslaunch
      - --wait
      - --skip-log-check
      - depthrig
      - infer.launch
      - model:=model
      - rig:=launch/simulated_rig.yaml
      - threads:=${MODEL_THREADS:-0}
    environment: *simulated
    volumes: *data
