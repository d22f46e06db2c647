"""Chromium and Firefox, set up so that neither they nor selenium fetch anything, and a page in either."""

import base64
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import ElementClickInterceptedException, StaleElementReferenceException
from selenium.webdriver import ActionChains, ChromeService, FirefoxService, Keys

from tests.support.gate import EXITGATE, eventually

FLAGS = (
    *("--headless", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-first-run", "--disable-quic", "--no-proxy-server", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
FIREFOX_OFF = (
    *("app.update.enabled", "app.normandy.enabled", "browser.search.update", "extensions.update.enabled"),
    *("browser.safebrowsing.malware.enabled", "browser.safebrowsing.phishing.enabled"),
    *("datareporting.healthreport.uploadEnabled", "toolkit.telemetry.enabled", "dom.push.connection.enabled"),
    *("network.captive-portal-service.enabled", "network.connectivity-service.enabled"),
    *("network.proxy.failover_direct", "network.proxy.allow_bypass"),
)
_FETCHED = Path(__file__).parents[2] / ".tools/geckodriver/bin"


def chromium():
    browser, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    assert browser and driver, "these tests need chromium and chromedriver on PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in (*FLAGS, "--window-size=1280,900", *(["--no-sandbox"] if os.geteuid() == 0 else [])):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, ChromeService(driver))


@contextmanager
def firefox():
    """It looks up no name. For all but loopback, its proxy is a port of ours at which nothing listens."""
    browser = shutil.which("firefox-esr") or shutil.which("firefox")
    driver = shutil.which("geckodriver") or shutil.which("geckodriver", path=_FETCHED)
    if not (browser and driver):
        pytest.skip("firefox-esr or geckodriver is not installed: scripts/need gets them")
    options = webdriver.FirefoxOptions()
    options.binary_location = browser
    for flag in ("--headless", "--width=1280", "--height=1000"):
        options.add_argument(flag)
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        settings = dict.fromkeys(FIREFOX_OFF, False) | {"network.proxy.type": 1, "network.dns.disabled": True}
        for scheme in ("http", "ssl"):
            settings[f"network.proxy.{scheme}"], settings[f"network.proxy.{scheme}_port"] = (
                nowhere.getsockname()
            )
        for name, value in settings.items():
            options.set_preference(name, value)
        with webdriver.Firefox(options, FirefoxService(driver)) as started:
            yield started


def emulate(browser, width, height=900, scheme="light"):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, url):
        self.browser.get("about:blank")
        self.browser.get(url)
        return self

    def texts(self, selector):
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter(it => it.checkVisibility({ visibilityProperty: true }))
            .map(it => it.innerText.replace(/\\s+/g, " ").trim())"""
        return self.browser.execute_script(script, selector)

    def shows(self, selector, *wanted):
        """Waits until there is one element for each of the texts, which holds it."""

        def found():
            texts = self.texts(selector)
            if len(texts) == len(wanted) and all(map(str.__contains__, texts, wanted)):
                return True
            time.sleep(0.1)
            return False

        try:
            return eventually(found, 40)
        except AssertionError:
            raise AssertionError(f"{selector} has {self.texts(selector)[:10]}, not {wanted[:10]}") from None

    def has(self, selector, number):
        return self.shows(selector, *[""] * number)

    def find(self, selector, text=""):
        """Waits for the first element in sight that holds the text, and scrolls to it."""
        script = """const found = [...document.querySelectorAll(arguments[0])].find(it =>
                it.checkVisibility({ visibilityProperty: true }) && it.innerText.includes(arguments[1]));
            found?.scrollIntoView({ block: "center" });
            return found"""
        return eventually(lambda: self.browser.execute_script(script, selector, text))

    def click(self, selector, text=""):
        """The live page may replace or move an element between the finding and the click."""

        def clicked():
            with suppress(StaleElementReferenceException, ElementClickInterceptedException):
                self.find(selector, text).click()
                return True

        eventually(clicked)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, selector, text=""):
        script = """const it = document.activeElement;
            return it.matches(arguments[0]) && it.innerText.includes(arguments[1])"""
        for _ in range(200):
            self.press(Keys.TAB)
            if self.browser.execute_script(script, selector, text):
                return
        raise AssertionError(f"Tab never reaches {selector} {text}")

    def search(self, text):
        self.ask("document.querySelector('#text').focus(), document.querySelector('#text').select()")
        self.press(text)

    def ask(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def in_sight(self, selector):
        """Whether it is wholly in the window, with nothing over it."""
        script = """const it = [...document.querySelectorAll(arguments[0])].find(it => it.checkVisibility());
            const box = it.getBoundingClientRect();
            return box.height > 0 && box.top >= 0 && box.bottom <= innerHeight
                && it.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2))"""
        return self.browser.execute_script(script, selector)

    def printed(self):
        """The text on the paper, without white space, since lines break anywhere."""
        pdf = base64.b64decode(self.browser.print_page())
        done = subprocess.run(["pdftotext", "-raw", "-", "-"], input=pdf, capture_output=True, check=True)
        return "".join(done.stdout.decode().split())


@contextmanager
def serving(*arguments):
    """`audit ui`, with its address as `url`."""
    command = [EXITGATE, "audit", "ui", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.url = process.stdout.readline().strip()
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0
