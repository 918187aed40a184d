# The simulated rig, for simulate:=true. It fits no real camera.
image_width: 1280
image_height: 960
camera_name: camera
camera_matrix:
  rows: 3
  cols: 3
  data: [667.0, 0.0, 639.77, 0.0, 667.0, 480.18, 0.0, 0.0, 1.0]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.1502, 0.0554, -0.0011, 0.0009, -0.0178]
rectification_matrix:
  rows: 3
  cols: 3
  data: [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
projection_matrix:
  rows: 3
  cols: 4
  data: [667.0, 0.0, 639.77, 0.0, 0.0, 667.0, 480.18, 0.0, 0.0, 0.0, 1.0, 0.0]
camera_from_lidar:
- [-0.00826367328224281, -0.9991563488535828, 0.040228127590802715, -0.014]
- [-0.011685446670019382, -0.04013026443687079, -0.9991261242767847, 0.057]
- [0.9998975757746423, -0.008726535498373935, -0.011343964835503515, -0.075]
- [0.0, 0.0, 0.0, 1.0]
