"""The page in a real browser, on a live simulated drive."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import tty
import urllib.request
import xmlrpc.client
from contextlib import suppress
from functools import reduce
from itertools import cycle, islice
from operator import xor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from browser import PHONE, fits, open_page
from depthrig.dataset.check import check
from depthrig.dataset.drive import open_drives
from depthrig.sensors.gpsd import watch
from harness import change_city, free_port, unavailable, wait_for

pytestmark = pytest.mark.ros
expect.set_options(timeout=90_000)

COUNT_BEEPS = """() => {
  const start = OscillatorNode.prototype.start;
  OscillatorNode.prototype.start = function () { document.body.dataset.beeped = "yes"; start.call(this); };
}"""
MODEL = """
import cv2, diagnostic_msgs.msg as d, numpy, rospy, sensor_msgs.msg as m, time
rospy.init_node("model")
publisher = rospy.Publisher("/pixelbins/preview/compressed", m.CompressedImage, queue_size=1)
picture = cv2.imencode(".jpg", numpy.full((352, 704, 3), 99, numpy.uint8))[1].tobytes()
reporter = rospy.Publisher("/diagnostics", d.DiagnosticArray, queue_size=1)
report = d.DiagnosticStatus(name="depthrig: pixelbins", values=[d.KeyValue("abs_rel", "0.123")])
while not rospy.is_shutdown():
    reporter.publish(d.DiagnosticArray(status=[report]))
    publisher.publish(m.CompressedImage(data=picture))
    time.sleep(0.2)
"""


def start(ros, out, **arguments):
    launch = ros.launch("collect.launch", simulate="true", out=out, page_port=0, **arguments)
    return launch, wait_for(
        lambda: re.search(r"The page is at (\S+)", launch.log.read_text()), "the page", 120
    )[1]


def fault(ros, text):
    ros.start("rostopic", "pub", "--latch", "/depthrig/fault", "std_msgs/String", text)


def test_a_change_of_city_outlasts_the_collector(ros, tmp_path):
    _, url = start(ros, tmp_path / "data", city="Los Gatos")
    wait_for(lambda: any(tmp_path.glob("data/los-gatos/*")), "pairs", 120)
    change_city(url, "San José")
    os.kill(xmlrpc.client.ServerProxy(ros.master.lookupNode("/test", "/collector")[2]).getPid("/test")[2], 9)
    wait_for(lambda: len(open_drives(tmp_path / "data")) == 2, "the next drive")
    assert open_drives(tmp_path / "data")[1].info["city"] == "san-jose"


def test_the_driver_sees_hears_and_steers_the_drive(ros, tmp_path):
    launch, url = start(ros, tmp_path / "data", city="Los Gatos", page_host="127.0.0.2")
    assert "?token=" in url
    with open_page(url) as page:
        banner = page.locator("#banner")
        expect(banner).to_have_class("banner good")
        expect(page.locator("#overlay")).to_have_js_property("naturalWidth", 704)
        expect(page.locator("#city")).to_have_text("los-gatos")
        expect(page.locator("#goal")).to_contain_text("37,000")
        expect(page.locator("#disk")).to_contain_text("min")
        page.screenshot(path=tmp_path / "laptop.png")
        assert fits(page)

        page.click("#pause")
        expect(banner).to_contain_text("Paused")
        expect(page.locator("#drops")).to_contain_text("paused")
        page.fill("#name", "<b>x</b>")
        page.click("#change")
        expect(page.locator("#error")).to_contain_text("'<b>x</b>' looks like a path")
        page.fill("#name", "<img src=x onerror=alert(1)>")
        page.click("#change")
        expect(page.locator("#city")).to_have_text("img-src-x-onerror-alert-1")
        assert page.locator("b, img[src=x]").count() == 0
        page.click("#pause")
        wait_for(lambda: any(tmp_path.glob("data/img-*/*_depth.png")), "pairs in the new city")

        model = ros.start(sys.executable, "-c", MODEL)
        expect(page.locator("#depth")).to_be_visible()
        expect(page.locator("#caption")).to_contain_text("AbsRel 0.123")
        ros.stop(model)

        page.set_viewport_size(PHONE)
        page.evaluate(COUNT_BEEPS)
        fault(ros, "lidar unplug 600")
        expect(banner).to_contain_text("is arriving from the LiDAR")
        expect(banner).to_have_class("banner bad")
        expect(page.locator("body")).to_have_attribute("data-beeped", "yes")
        page.screenshot(path=tmp_path / "phone.png")
        assert fits(page)

        ros.stop(launch)
        expect(banner).to_contain_text("No collector")
    assert not check(tmp_path / "data").problems


@pytest.fixture
def receiver():
    """A real gpsd on a pseudo-terminal, from which it never sets the machine's clock."""
    gpsd = shutil.which("gpsd", path=f"{os.environ['PATH']}:/usr/sbin") or unavailable(
        "gpsd is not installed"
    )
    port, (ours, theirs) = free_port(), os.openpty()
    tty.setraw(theirs)
    os.set_blocking(ours, False)
    command = [gpsd, "-N", "-n", "-b", "-S", str(port), os.ttyname(theirs)]

    def send(data):
        with suppress(BlockingIOError):
            os.write(ours, data)

    with subprocess.Popen(command, env={"GPSD_SHM_KEY": str(port)}) as process:
        yield SimpleNamespace(port=port, send=send)
        process.terminate()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(("log", "place"), [("haicom-305N", (-27.211, 153.052)), ("holux-gm-210", None)])
def test_real_receivers_logs_through_gpsd(receiver, shared_data, log, place):
    """The first was taken south and east; the second never has a fix."""
    lines = cycle((shared_data / "nmea" / f"{log}.log").read_bytes().splitlines(keepends=True))
    reports = []

    def listen():
        while len(reports) < 3:
            with suppress(OSError):
                reports.extend(islice((fix for fix in watch(receiver.port) if fix or not place), 3))
            time.sleep(0.05)

    threading.Thread(target=listen, daemon=True).start()
    wait_for(lambda: receiver.send(b"".join(islice(lines, 4))) or len(reports) >= 3, "three reports")
    for fix in reports:
        assert (fix and (fix.latitude, fix.longitude)) == (place and pytest.approx(place, abs=0.01))


def sentence(text):
    return f"${text}*{reduce(xor, text.encode()):02X}\r\n".encode()


def test_nmea_through_gpsd_sorts_the_pairs_into_cities(ros, receiver, tmp_path):
    for name, west in ("west", -122.1), ("east", -122.0):
        ring = [[west, 37], [west + 0.1, 37], [west + 0.1, 38], [west, 38]]
        (tmp_path / f"{name}.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    port, seconds = receiver.port, iter(range(86_400))
    launch, url = start(ros, tmp_path / "data", cities=tmp_path, gpsd="true", gpsd_port=port)

    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", url)

    def stand_at(longitude, city):
        second = next(seconds)
        clock = f"{second // 3600:02}{second // 60 % 60:02}{second % 60:02}.00"
        receiver.send(sentence(f"GPGGA,{clock},3730.000,N,{longitude},W,1,08,1.0,10.0,M,-30.0,M,,"))
        receiver.send(sentence(f"GPRMC,{clock},A,3730.000,N,{longitude},W,0.0,0.0,010125,,,A"))
        return any(tmp_path.glob(f"data/{city}/*_depth.png"))

    wait_for(lambda: stand_at("12203.000", "west"), "pairs in the west", 120)
    wait_for(lambda: stand_at("12157.000", "east"), "pairs in the east")
    request = urllib.request.Request(f"{url}city", b'{"name": "Typed"}', {"Content-Type": "application/json"})
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    wait_for(lambda: stand_at("12157.000", "typed"), "the driver's word to overrule the receiver")
    ros.stop(launch)
    (drive,) = open_drives(tmp_path / "data")
    places = {
        (row.city, round(row.longitude, 4))
        for row in drive.rows()
        if row.city in ("west", "east") and row.longitude
    }
    assert places == {("west", -122.05), ("east", -121.95)}
