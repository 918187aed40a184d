<!-- RViz on a running collect.launch: the camera's image, the cloud, and the newest pair with its labels. -->
<launch>
  <node name="$(anon rviz)" pkg="rviz" type="rviz" args="-d '$(dirname)/view.rviz'" required="true"/>
</launch>
