<!-- Plays a ROS 1 bag into the collector, and exits when all is written. -->
<launch>
  <arg name="bag"/>
  <arg name="city" default="" doc="the folder for the pairs; unsorted if empty"/>
  <arg name="rig" default="" doc="a rig.yaml or an ACSC folder; with none, only the raw log is kept"/>
  <arg name="out" default="data" doc="the dataset"/>
  <arg name="geometry" default="paper" doc="paper or full"/>
  <arg name="rate" default="1" doc="how many times faster than it was recorded"/>
  <arg name="image_topic" default="" doc="needed only if the bag has several"/>
  <arg name="lidar_topic" default="" doc="needed only if the bag has several"/>
  <arg name="imu_topic" default="" doc="needed only if the bag has several"/>

  <node pkg="depthrig" type="replay" name="replay" output="screen" required="true">
    <param name="bag" type="str" value="$(arg bag)"/>
    <param name="city" type="str" value="$(arg city)"/>
    <param name="rig" type="str" value="$(arg rig)"/>
    <param name="out" type="str" value="$(arg out)"/>
    <param name="geometry" type="str" value="$(arg geometry)"/>
    <param name="rate" type="double" value="$(arg rate)"/>
    <param name="image_topic" type="str" value="$(arg image_topic)"/>
    <param name="lidar_topic" type="str" value="$(arg lidar_topic)"/>
    <param name="imu_topic" type="str" value="$(arg imu_topic)"/>
  </node>
</launch>
