import json
import os
import re
import shutil
import subprocess
from contextlib import closing

import pytest
from survey_support import SimulatedSurvey, make_leg

from crack_perception.reporting.exports import export_survey
from crack_perception.survey.store import SurveyStore

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
BROWSER_FLAGS = [
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"),
    *("--window-size=1400,4000", "--dump-dom"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
# Appended to the report. It operates the page and returns the results in the title.
DRIVER_SCRIPT = """<script>onload = async () => {
  const sortAndGetIds = title => {
    [...document.querySelectorAll("#defects th button")].find(button => button.textContent === title).click();
    return [...document.querySelectorAll("#defects tbody tr")].map(row => +row.cells[1].textContent);
  };
  const map = document.querySelector(".map");
  const initialWidth = map.viewBox.baseVal.width;
  map.dispatchEvent(new WheelEvent("wheel", {deltaY: -1}));
  document.title = JSON.stringify({
    id_orders: [sortAndGetIds("Length (m)"), sortAndGetIds("Length (m)"), sortAndGetIds("Severity")],
    thumbnails_loaded: [...document.images].map(image => image.naturalWidth > 0),
    lengths_m: [...map.querySelectorAll("a path")].map(path => path.getTotalLength() / map.dataset.unitsPerM),
    zoom: initialWidth / map.viewBox.baseVal.width,
  });
};</script>"""


@pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
def test_report_shows_thumbnails_and_a_scaled_map_and_sorts_rows(two_crack_ground, tmp_path):
    with closing(SurveyStore.create(tmp_path)) as store:
        survey = SimulatedSurvey(store, severity_limits={"longitudinal": (5, 18)})
        longer, shorter = survey.fly_waypoints(two_crack_ground.render_frame, make_leg(0, 4))
    export_survey(tmp_path)
    report = (tmp_path / "report.html").read_text("utf-8")
    assert set(re.findall(r'(?:src|href)="(data:|#|[^"]*)', report)) == {"data:", "#"}

    page_path = tmp_path / "driven.html"
    page_path.write_text(report + DRIVER_SCRIPT, "utf-8")
    command = [BROWSER, *BROWSER_FLAGS, f"--user-data-dir={tmp_path / 'profile'}", page_path]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout

    results = json.loads(re.search("<title>(.*?)</title>", dom)[1])
    assert results["id_orders"] == [[shorter.id, longer.id], [longer.id, shorter.id], [longer.id, shorter.id]]
    assert results["thumbnails_loaded"] == [True, True]
    assert results["lengths_m"] == pytest.approx([longer.length_m, shorter.length_m], abs=0.01)
    assert results["zoom"] == pytest.approx(1.25)
