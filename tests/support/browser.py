"""Headless Chromium, for the tests and the benchmark of the page."""

import json
import os
import shutil

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
DRIVER = shutil.which("chromedriver")
_QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *(
        "--disable-component-update",
        "--disable-sync",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ),
)


def start(width=1400, height=900):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in (*_QUIET, *as_root, f"--window-size={width},{height}"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # With the driver named, Selenium downloads nothing.
    return webdriver.Chrome(options, webdriver.ChromeService(DRIVER))


def requests(browser):
    """The addresses that were asked for since the last call, but for those that hold their own data."""
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    return [url for url in urls if not url.startswith("data:")]


class Page:
    """One page in the browser, used as a reader would."""

    def __init__(self, browser, path):
        self.browser = browser
        self.path = path

    def resize(self, width, height=650):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def set_scheme(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def open(self, html=None):
        """Without `html`, the file that a command has written."""
        if html is not None:
            self.path.write_text(html)
        self.browser.get(self.path.as_uri())

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def one(self, selector, holding=""):
        """The first element that matches, and has this text in it."""
        script = (
            "return [...document.querySelectorAll(arguments[0])].find(one => one.textContent.includes(arguments[1]))"
        )
        element = self.run(script, selector, holding)
        assert element is not None, f"no {selector} with {holding!r}"
        return element

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(one => one.textContent)", selector)

    def count(self, selector):
        return len(self.texts(selector))

    def press(self, *keys):
        from selenium.webdriver import ActionChains

        ActionChains(self.browser).send_keys(*keys).perform()

    def click_at(self, element):
        """At its middle, whatever lies on top there."""
        from selenium.webdriver import ActionChains

        ActionChains(self.browser, duration=0).move_to_element(element).click().perform()

    def has_focus(self, selector):
        return self.run("return document.activeElement.matches(arguments[0])", selector)

    def is_in_sight(self, selector):
        """Whether its middle is in the window, and under nothing else."""
        script = """
            const element = document.querySelector(arguments[0]);
            const { x, y, width, height } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2))"""
        return self.run(script, selector)

    def chosen(self):
        """The name in the details, once it and its box are known to be in sight."""
        assert self.is_in_sight(".box.chosen") and self.is_in_sight("#details h2")
        return self.texts("#details code")[0]

    def tab(self):
        return self.texts("#tabs [aria-current=true] .name")[0]

    def search(self, text):
        """Goes to the best match, and gives the number of matches."""
        self.run("document.getElementById('search').select()")
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})  # Key by key takes many times as long.
        self.press("\ue007")
        return self.texts("#matches")[0]
