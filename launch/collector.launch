<!-- The collector alone, for sensors that something else drives. collect.launch adds the drivers. -->
<launch>
  <arg name="city" default="" doc="the folder for the pairs; unsorted if empty"/>
  <arg name="rig" default="calibration/rig.yaml" doc="a rig.yaml or an ACSC folder"/>
  <arg name="out" default="data" doc="the dataset"/>
  <arg name="geometry" default="paper" doc="paper or full"/>
  <arg name="limit" default="0" doc="stop after this many pairs; 0 for no limit"/>
  <arg name="exit_at_limit" default="false" doc="end the launch at the limit, instead of idling"/>
  <arg name="simulated" default="false" doc="mark the drive as simulated"/>

  <node pkg="depthrig" type="collector" name="collector" output="screen"
        required="$(arg exit_at_limit)" respawn="$(eval not exit_at_limit)">
    <param name="city" type="str" value="$(arg city)"/>
    <param name="rig" type="str" value="$(arg rig)"/>
    <param name="out" type="str" value="$(arg out)"/>
    <param name="geometry" type="str" value="$(arg geometry)"/>
    <param name="limit" type="str" value="$(arg limit)"/>
    <param name="exit_at_limit" type="bool" value="$(arg exit_at_limit)"/>
    <param name="simulated" type="bool" value="$(arg simulated)"/>
  </node>
</launch>
