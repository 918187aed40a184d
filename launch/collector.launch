<!-- The collector alone, for sensors that something else drives. collect.launch adds the drivers. -->
<launch>
  <arg name="city" default="" doc="the folder for the pairs; unsorted if empty"/>
  <arg name="rig" default="calibration/rig.yaml" doc="a rig.yaml or an ACSC folder"/>
  <arg name="out" default="data" doc="the dataset"/>
  <arg name="geometry" default="paper" doc="paper or full"/>
  <arg name="limit" default="0" doc="stop after this many pairs; 0 for no limit"/>
  <arg name="exit_at_limit" default="false" doc="end the launch at the limit, instead of idling"/>
  <arg name="simulated" default="false" doc="mark the drive as simulated"/>
  <arg name="cities" default="" doc="a folder of GeoJSON city limits: sort the pairs by /fix"/>
  <arg name="gpsd" default="false" doc="publish /fix from this machine's gpsd"/>
  <arg name="gpsd_port" default="2947" doc="gpsd's port on loopback"/>
  <arg name="goal" default="" doc="the pairs wanted in each city, for the page; the limit, or 37000, if empty"/>
  <arg name="page_port" default="" doc="8080 if empty (8090 when simulated); 0 for any; off for no page"/>
  <arg name="page_host" default="" doc="loopback if empty; 0.0.0.0 opens the page to a phone, with a token"/>
  <arg name="page_token" default="" doc="that token; made at each launch if empty"/>

  <node pkg="depthrig" type="collector" name="collector" output="screen"
        required="$(arg exit_at_limit)" respawn="$(eval not exit_at_limit)">
    <param name="city" type="str" value="$(arg city)"/>
    <param name="rig" type="str" value="$(arg rig)"/>
    <param name="out" type="str" value="$(arg out)"/>
    <param name="geometry" type="str" value="$(arg geometry)"/>
    <param name="limit" type="str" value="$(arg limit)"/>
    <param name="exit_at_limit" type="bool" value="$(arg exit_at_limit)"/>
    <param name="simulated" type="bool" value="$(arg simulated)"/>
    <param name="cities" type="str" value="$(arg cities)"/>
    <param name="goal" type="str" value="$(arg goal)"/>
    <param name="page_port" type="str" value="$(arg page_port)"/>
    <param name="page_host" type="str" value="$(arg page_host)"/>
    <param name="page_token" type="str" value="$(arg page_token)"/>
  </node>

  <node pkg="depthrig" type="gpsd" name="gpsd" output="screen" respawn="true"
        if="$(eval str(gpsd).strip().lower() in ('true', '1', 'yes', 'on'))">
    <param name="port" type="int" value="$(arg gpsd_port)"/>
  </node>
</launch>
