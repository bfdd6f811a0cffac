<?xml version="1.0" encoding="UTF-8"?>
<!--
  A shared-memory segment that holds several 1080p frames; with the default one, best effort loses most of them.
  Data is written to the publisher's segment, so the camera's process must load this file too. Name it in
  FASTRTPS_DEFAULT_PROFILES_FILE on Humble and Jazzy, and in FASTDDS_DEFAULT_PROFILES_FILE from Kilted on.
  UDP is left as ROS sets it up, so that localhost-only settings still hold.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shm</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>large_shm</transport_id></userTransports>
    </rtps>
  </participant>
</profiles>
