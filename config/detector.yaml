# The detector's parameters, at their defaults. Copy this file and pass it as params_file:=.
/**:
  ros__parameters:
    # road (asphalt, typed boxes), road-fast, surface (close-ups; non-commercial), pcdetr or a checkpoint's path.
    model: road
    # raw (sensor_msgs/Image) or compressed (CompressedImage on IMAGE_TOPIC/compressed).
    transport: raw
    # auto selects the first that works of tensorrt, cuda, openvino and torch.
    backend: auto
    # A larger frame is downscaled until its longer side has this many pixels.
    input_size: 640
    # true also runs a larger frame at full resolution, in tiles, which is several times slower.
    tile: false
    # false waits for a lifecycle manager.
    autostart: true

    # These two are dynamic, and default to the model's values.
    # Frequency coefficients of at least this magnitude are doubled, 0 to 10000.
    # epsilon: 50.0
    # The minimum score of a published detection, 0 to 1.
    # confidence_threshold: 0.3

    # The survey: see docs/survey.md, which lists its other parameters. It needs CameraInfo, and tf or a pose topic.
    survey: true
    # The output directory of the survey and its report. Empty saves nothing.
    report_dir: ""
    map_frame: map
    base_frame: base_link
    # Sensors are found automatically (docs/sensors.md). Name a topic to use it alone, or none to turn it off.
    depth_topic: ""
    range_topic: ""
    gimbal_topic: ""
    gps_topic: ""
    # The surface is measured, by these sensors or by parallax. Set a plane in the map only if you know it exactly.
    # surface_point: [0.0, 0.0, 0.0]
    # surface_normal: [0.0, 0.0, 1.0]
    # How late the image stamps are on the poses' clock, in seconds. Unset, it is estimated.
    # time_offset_s: 0.0
    # Whether the images are rectified. Unset, a topic name such as image_rect decides.
    # rectified: false
    # The road's bearing, clockwise from north, for longitudinal and transverse. Unset, the direction of travel is used.
    # road_bearing_deg: 90.0
    # The thresholds of medium and high severity, by class; here a crack's mean width in mm.
    # severity_limits:
    #   transverse: [10.0, 75.0]
