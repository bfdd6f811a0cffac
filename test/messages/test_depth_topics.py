import pytest

from crack_perception.messages.depth_topics import select_depth_topics

TRANSPORT_SUFFIXES = "", "/compressed", "/compressedDepth", "/zstd"


def test_depth_camera_gives_only_its_raw_aligned_image():
    names = "color/image_raw", "infra1/image_rect_raw", "depth/image_rect_raw", "aligned_depth_to_color/image_raw"
    image_topics = [f"/camera/{name}{suffix}" for name in names for suffix in TRANSPORT_SUFFIXES]
    topics = select_depth_topics(image_topics, ["/camera/depth/color/points"], "/camera/color/image_raw")
    assert topics == ["/camera/aligned_depth_to_color/image_raw"]


def test_compressed_depth_is_preferred_to_other_transports():
    image_topics = [f"/camera/depth/image{suffix}" for suffix in TRANSPORT_SUFFIXES[1:]]
    assert select_depth_topics(image_topics, [], "/camera/image") == ["/camera/depth/image/compressedDepth"]


@pytest.mark.parametrize(
    "topic", ["/depth", "/camera/depth_image", "/zed/zed_node/depth/depth_registered", "/oak/stereo/image_raw"]
)
def test_common_depth_image_names_are_selected(topic):
    assert select_depth_topics([topic], [], "/image") == [topic]


@pytest.mark.parametrize(
    "topic", ["/depth_cam/image", "/depth_cam/ir/image_raw", "/stereo/left/image_raw", "/thermal/image_raw"]
)
def test_camera_and_other_images_are_not_selected(topic):
    assert select_depth_topics([topic], [], "/depth_cam/image/compressed") == []


def test_hazards_maps_and_costmaps_are_not_selected():
    cloud_topics = ["/crack_detector/hazards", "/local_costmap/clearing_endpoints", "/cloud_map", "/velodyne_points"]
    assert select_depth_topics([], cloud_topics, "/image") == ["/velodyne_points"]


def test_at_most_three_sensors_are_selected_starting_with_the_camera():
    image_topics = [f"/{name}/depth/image" for name in ("front", "left", "rear", "under")]
    topics = select_depth_topics(image_topics, [], "/under/color/image")
    assert (topics[0], len(topics)) == ("/under/depth/image", 3)
