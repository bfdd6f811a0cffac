# The detector's parameters on a MAVROS drone. Copy this file and pass it as params_file:=; see docs/sensors.md.
# Checked against MAVROS's ros2 sources, never run with MAVROS. Parameters left out keep their defaults.
/**:
  ros__parameters:
    model: road
    transport: raw

    map_frame: map
    base_frame: base_link
    # MAVROS puts no map to base_link transform on tf by default.
    pose_topic: /mavros/local_position/pose
    gps_topic: /mavros/global_position/global

    # A fixed camera: x, y, z in metres and roll, pitch, yaw in degrees, in base_link (forward, left, up).
    # Measure yours. This one looks straight down, with the top of the image forward.
    camera_mount: [0.0, 0.0, 0.0, 0.0, 90.0, 0.0]
    # A camera on a gimbal: also set this. camera_mount then gives only the position.
    # gimbal_topic: /mavros/gimbal_control/device/attitude_status

    # The surface is measured, so surface_point stays unset: MAVROS's z = 0 is where its estimator started.
    # A downward rangefinder is found automatically. It needs MAVROS's distance_sensor plugin, from mavros_extras, and
    # the sensor's entry in that plugin's config needs send_tf: false, or the beam points up.
    # PX4: take distance_sensor off plugin_denylist in px4_pluginlists.yaml, and turn send_tf off in px4_config.yaml.
    # ArduPilot: apm.launch already loads the plugin, with send_tf off.
    # range_mount: [0.0, 0.0, -0.1, 0.0, 90.0, 0.0]
