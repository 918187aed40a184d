<!-- Depth from the camera alone, on /pixelbins/*. Run it beside collect.launch or drivers.launch. -->
<launch>
  <arg name="model" default="" doc="a run's folder, or its model.onnx"/>
  <arg name="rig" default="calibration/rig.yaml" doc="if the default is missing, the lens comes from camera_info"/>
  <arg name="data" default="data" doc="the dataset in which to mark the frames where the model is worst"/>
  <arg name="extrapolate" default="false" doc="give depth outside the LiDAR's field too, where it is a guess"/>
  <arg name="device" default="cpu" doc="cpu, cuda or intel-gpu"/>
  <arg name="threads" default="0" doc="on the CPU; 0 for all cores but one"/>

  <node pkg="depthrig" type="pixelbins" name="pixelbins" output="screen" required="true">
    <param name="model" type="str" value="$(arg model)"/>
    <param name="rig" type="str" value="$(arg rig)"/>
    <param name="data" type="str" value="$(arg data)"/>
    <param name="extrapolate" type="bool" value="$(arg extrapolate)"/>
    <param name="device" type="str" value="$(arg device)"/>
    <param name="threads" type="str" value="$(arg threads)"/>
  </node>
</launch>
