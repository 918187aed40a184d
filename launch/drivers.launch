<launch>
  <!-- The camera and the LiDAR, with no collector. docs/hardware.md describes the arguments. -->
  <arg name="simulate" default="false" doc="run the real drivers against simulated devices"/>
  <arg name="rig" default="" doc="rig.yaml or ACSC folder, for camera_info"/>
  <arg name="camera" default="" doc="empty for the Leopard; or part of a name, vendor:product, a USB port or a path"/>
  <arg name="max_exposure_ms" default="4.0" doc="the cap against motion blur"/>
  <arg name="camera_latency_ms" default="0.5" doc="from the end of exposure to the kernel's stamp"/>
  <arg name="lidar" default="builtin" doc="vendor for your own livox_ros_driver; anything else is the built-in one"/>
  <arg name="lidar_code" default="" doc="the LiDAR's broadcast code; empty for the first one heard"/>
  <arg name="returns" default="first" doc="first, strongest or dual (built-in driver)"/>
  <arg name="faults" default="" doc="for simulated devices to start with: 'camera unplug 5, lidar dirty'"/>

  <!-- The vendor's driver listens on every interface, so a simulation never uses it. -->
  <arg name="lidar_driver"
       value="$(eval 'vendor' if str(lidar).lower() == 'vendor' and not simulate else 'builtin')"/>

  <node name="camera" pkg="depthrig" type="camera" respawn="true" output="screen">
    <param name="simulate" type="bool" value="$(arg simulate)"/>
    <param name="rig" type="str" value="$(dirname)/simulated_rig.yaml" if="$(arg simulate)"/>
    <param name="rig" type="str" value="$(arg rig)" unless="$(arg simulate)"/>
    <param name="device" type="str" value="$(arg camera)" unless="$(arg simulate)"/>
    <param name="max_exposure_ms" type="str" value="$(arg max_exposure_ms)"/>
    <param name="latency_ms" type="str" value="$(arg camera_latency_ms)"/>
    <param name="faults" type="str" value="$(arg faults)"/>
  </node>

  <include file="$(dirname)/lidar_$(arg lidar_driver).xml" pass_all_args="true"/>

  <node name="simulated_horizon" pkg="depthrig" type="simulated_horizon" respawn="true" output="screen"
        if="$(arg simulate)">
    <param name="faults" type="str" value="$(arg faults)"/>
  </node>
</launch>
