<!-- RViz on a running collect.launch: the camera's image, the cloud, and the newest pair with its labels.
     With bag:=FILE, on a drive from `depthrig export` instead. docs/drive.md says how to install RViz. -->
<launch>
  <arg name="bag" default="" doc="an exported drive to play, over and over"/>
  <arg name="path" value="$(eval bag if str(bag).startswith('/') else env('PWD') + '/' + str(bag))"/>

  <node name="$(anon rviz)" pkg="rviz" type="rviz" required="true"
        args="-d &quot;$(dirname)/view.rviz&quot;" unless="$(eval bag != '')"/>

  <!-- Under /exported, so that a running collector cannot take the bag's topics for its sensors'. -->
  <group if="$(eval bag != '')">
    <node name="$(anon rviz)" pkg="rviz" type="rviz" required="true" args="-d &quot;$(dirname)/exported.rviz&quot;">
      <remap from="/tf_static" to="/exported/tf_static"/>
    </node>
    <node name="play_exported" pkg="rosbag" type="play" required="true" output="screen"
          args="--quiet --loop --prefix /exported &quot;$(arg path)&quot;"/>
  </group>
</launch>
