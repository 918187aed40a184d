<!-- Guided calibration: open the page that it names, and follow it. See docs/calibration.md. -->
<launch>
  <arg name="board" default="7x5" doc="inner corners across and down"/>
  <arg name="square" default="0.08" doc="a square's side in metres, as measured on the print"/>
  <arg name="out" default="" doc="the file to write: calibration/rig.yaml, or under demo/ when simulating"/>
  <arg name="lens" default="" doc="a solved lens, such as the last rig.yaml, to skip the first stage"/>
  <arg name="simulate" default="false" doc="a simulated person with the board, in place of the sensors"/>
  <arg name="drivers" default="true" doc="false if something else publishes the sensors' topics"/>
  <arg name="camera" default="" doc="as in drivers.launch"/>
  <arg name="max_exposure_ms" default="15.0" doc="longer than on the road, since the board is still"/>
  <arg name="lidar" default="builtin" doc="as in drivers.launch"/>
  <arg name="lidar_code" default="" doc="as in drivers.launch"/>
  <arg name="page_port" default="8081"/>
  <arg name="page_host" default="127.0.0.1" doc="0.0.0.0 lets a phone open the page, with a token"/>
  <arg name="page_token" default="" doc="made afresh if empty"/>

  <include file="$(dirname)/drivers.launch" if="$(eval drivers and not simulate)">
    <arg name="camera" value="$(arg camera)"/>
    <arg name="max_exposure_ms" value="$(arg max_exposure_ms)"/>
    <arg name="lidar" value="$(arg lidar)"/>
    <arg name="lidar_code" value="$(arg lidar_code)"/>
  </include>
  <node name="board_holder" pkg="depthrig" type="board_holder" output="screen" if="$(arg simulate)"/>

  <node name="calibrator" pkg="depthrig" type="calibrator" output="screen" required="true">
    <param name="board" type="str" value="$(arg board)"/>
    <param name="square" type="str" value="$(arg square)"/>
    <param name="out" type="str" value="$(arg out)"/>
    <param name="lens" type="str" value="$(arg lens)"/>
    <param name="simulate" type="bool" value="$(arg simulate)"/>
    <param name="page_port" type="int" value="$(arg page_port)"/>
    <param name="page_host" type="str" value="$(arg page_host)"/>
    <param name="page_token" type="str" value="$(arg page_token)"/>
  </node>
</launch>
