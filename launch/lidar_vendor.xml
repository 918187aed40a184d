<launch>
  <!-- Your own build of livox_ros_driver. Its parameters are global, not private. -->
  <param name="xfer_format" value="1"/> <!-- CustomMsg: the only format with per-point time -->
  <param name="multi_topic" value="0"/>
  <param name="data_src" value="0"/>
  <param name="publish_freq" type="double" value="10.0"/>
  <param name="output_data_type" value="0"/>
  <param name="frame_id" type="str" value="livox_frame"/>
  <param name="cmdline_str" type="str" value="$(arg lidar_code)"/>
  <!-- With no entry for a sensor, the driver turns its IMU on. The entries that it ships turn it off. -->
  <param name="user_config_path" type="str" value="$(dirname)/lidar_vendor.json"/>

  <node name="livox_lidar_publisher" pkg="livox_ros_driver" type="livox_ros_driver_node" respawn="true"
        output="screen"/>
</launch>
