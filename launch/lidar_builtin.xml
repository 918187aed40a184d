<launch>
  <node name="lidar" pkg="depthrig" type="lidar" respawn="true" output="screen">
    <param name="simulate" type="bool" value="$(arg simulate)"/>
    <param name="code" type="str" value="$(arg lidar_code)"/>
    <param name="returns" type="str" value="$(arg returns)"/>
  </node>
</launch>
