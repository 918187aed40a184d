<!-- The drivers and the collector. The arguments of drivers.launch and collector.launch work here too. -->
<launch>
  <arg name="city" default="" doc="the folder for the pairs; unsorted if empty"/>
  <arg name="simulate" default="false" doc="use simulated devices, and their rig"/>
  <arg name="rig" default="calibration/rig.yaml" doc="a rig.yaml or an ACSC folder"/>
  <arg name="out" default="$(eval 'demo/data' if simulate else 'data')" doc="the dataset"/>

  <arg name="rig_in_use" value="$(dirname)/simulated_rig.yaml" if="$(arg simulate)"/>
  <arg name="rig_in_use" value="$(arg rig)" unless="$(arg simulate)"/>

  <include file="$(dirname)/collector.launch" pass_all_args="true">
    <arg name="rig" value="$(arg rig_in_use)"/>
    <arg name="simulated" value="$(arg simulate)"/>
  </include>
  <include file="$(dirname)/drivers.launch" pass_all_args="true"/>

  <node name="rig_tf" pkg="depthrig" type="rig_tf" respawn="true" output="screen">
    <param name="rig" type="str" value="$(arg rig_in_use)"/>
  </node>
</launch>
