# A fragment to merge into your Nav2 parameter file; see docs/navigation.md.
# Checked against Nav2's jazzy and humble sources, never run with Nav2.
# Topics are absolute because each costmap has a namespace of its own.
global_costmap:
  global_costmap:
    ros__parameters:
      # Nav2's stock list. In yours, put crack_layer after the other obstacle layers and before inflation.
      plugins: [static_layer, obstacle_layer, crack_layer, inflation_layer]
      crack_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        combination_method: 1  # maximum, which keeps the other layers' obstacles
        footprint_clearing_enabled: true  # a defect may be confirmed when it is already under the robot
        # The points lie on the ground, at any altitude. The layer and its source each filter by height.
        min_obstacle_height: -10000.0
        max_obstacle_height: 10000.0
        observation_sources: hazards
        hazards:
          topic: /crack_detector/hazards
          data_type: PointCloud2
          sensor_frame: base_link  # your robot_base_frame; unset, range counts from the map's origin
          min_obstacle_height: -10000.0
          max_obstacle_height: 10000.0
          obstacle_max_range: 30.0  # above hazard_range_m
          observation_persistence: 3.0  # seconds; with 0, the last cloud is marked again for ever
          marking: true
          clearing: false  # a ray to one defect would erase those on its way
          expected_update_rate: 0.0  # a silent detector does not stall navigation

local_costmap:
  local_costmap:
    ros__parameters:
      plugins: [voxel_layer, crack_layer, inflation_layer]
      # The same as above: ROS parameter files have no YAML aliases.
      crack_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        combination_method: 1  # maximum, which keeps the other layers' obstacles
        footprint_clearing_enabled: true  # a defect may be confirmed when it is already under the robot
        # The points lie on the ground, at any altitude. The layer and its source each filter by height.
        min_obstacle_height: -10000.0
        max_obstacle_height: 10000.0
        observation_sources: hazards
        hazards:
          topic: /crack_detector/hazards
          data_type: PointCloud2
          sensor_frame: base_link  # your robot_base_frame; unset, range counts from the map's origin
          min_obstacle_height: -10000.0
          max_obstacle_height: 10000.0
          obstacle_max_range: 30.0  # above hazard_range_m
          observation_persistence: 3.0  # seconds; with 0, the last cloud is marked again for ever
          marking: true
          clearing: false  # a ray to one defect would erase those on its way
          expected_update_rate: 0.0  # a silent detector does not stall navigation
      # In this costmap only: the filter reads one cell per update, and this one updates more often.
      filters: [crack_speed_filter]
      crack_speed_filter:
        plugin: nav2_costmap_2d::SpeedFilter
        filter_info_topic: /crack_filter_info
        speed_limit_topic: /speed_limit

controller_server:
  ros__parameters:
    speed_limit_topic: /speed_limit

# Nav2's bringup starts neither of these two nodes.
crack_filter_info_server:
  ros__parameters:
    filter_info_topic: /crack_filter_info
    mask_topic: /crack_detector/cost
    # The limit is base + multiplier * cost, so costs 20, 50 and 90 give 80, 50 and 10 %. Cost 0 sets no limit.
    # Keep the results above 0 and at most 100: anything else also means no limit.
    type: 1  # percent of the controller's top speed; 2 is m/s
    base: 100.0
    multiplier: -1.0

crack_filter_manager:
  ros__parameters:
    autostart: true
    node_names: [crack_filter_info_server]
