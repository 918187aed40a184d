# The car's own services on simulated devices, with a master and an output folder of their own:
#
#   docker compose -f docker-compose.yml -f docker/simulate.yml up
name: depthrig-simulated

services:
  collect:
    environment:
      SIMULATE: "true"
      ROS_HOME: /tmp/ros # keeps the rendered street across restarts
      ROS_MASTER_URI: http://127.0.0.1:${ROS_PORT:-11312}
    volumes:
      - ${SIMULATED_DATA:-./demo/data}:/opt/depthrig/data${DATA_PROPAGATION:+:$DATA_PROPAGATION}
