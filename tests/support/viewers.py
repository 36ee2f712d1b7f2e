"""Opens pages in headless Chromium, and workbooks in LibreOffice."""

import base64
import csv
import json
import os
import select
import shutil
import subprocess

from helpers import run_command

TIMEOUT = 120


def find_program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"{names[0]} is not on PATH: install third_party/viewer_packages.txt"
    return path


def sheets_in_libreoffice(workbook):
    """Each sheet's rows, as LibreOffice shows them."""
    folder = workbook.parent / "libreoffice"
    run_command(
        find_program("soffice"),
        f"-env:UserInstallation={(folder / 'profile').as_uri()}",
        "--headless",
        # Commas, double quotes, UTF-8, cells as shown, and a file for every sheet.
        "--convert-to",
        "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,true,false,false,-1",
        "--outdir",
        folder,
        workbook,
    )
    sheets = {}
    for path in folder.glob("*.csv"):
        with open(path, encoding="utf-8", newline="") as file:
            sheets[path.stem.removeprefix(f"{workbook.stem}-")] = list(csv.reader(file))
    return sheets


class Browser:
    """One tab, driven over the DevTools protocol through a pair of pipes. It has no network."""

    def __init__(self, profile, width=1400, height=900):
        program = find_program(
            "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
        )
        flags = [
            "--headless",
            "--no-sandbox",  # Which root cannot have.
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--remote-debugging-pipe",
            f"--user-data-dir={profile}",
            f"--window-size={width},{height}",
        ]
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self._unread = b""
        self._calls = 0
        self._events = []
        self._session = {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")

    def close(self):
        self._process.stdin.close()  # It exits at the end of its input.
        try:
            self._process.wait(TIMEOUT)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIMEOUT)[0], "Chromium hangs"
            data = os.read(self._process.stdout.fileno(), 2**20)
            assert data, "Chromium has exited"
            self._unread += data
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message

    def _call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def _heard(self, *methods):
        return [event["params"] for event in self._events if event["method"] in methods]

    def open(self, path):
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        while (
            not self._heard("Page.loadEventFired") or self.evaluate("location.protocol") != "file:"
        ):
            self._receive()
        assert not self.problems()

    def problems(self):
        """The page's exceptions, complaints and dialogs so far."""
        self.evaluate("0")
        return self._heard(
            "Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening"
        )

    def requests(self):
        return [event["request"]["url"] for event in self._heard("Network.requestWillBeSent")]

    def evaluate(self, expression):
        result = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector, expression):
        """`expression` of each element `e`."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map((e) => {expression})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def bounds(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def _mouse(self, kind, x, y, **params):
        self._call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **params)

    def drag(self, x, y, dx=0, dy=0):
        self._mouse("mousePressed", x, y, button="left", clickCount=1)
        if dx or dy:
            self._mouse("mouseMoved", x + dx, y + dy, button="left", buttons=1)
        self._mouse("mouseReleased", x + dx, y + dy, button="left", clickCount=1)

    def click(self, selector, text=None):
        """With the mouse, in the middle of the first such element."""
        index = 0 if text is None else self.texts(selector).index(text)
        element = f"document.querySelectorAll({json.dumps(selector)})[{index}]"
        self.evaluate(f"({element}.closest('#canvas') ?? {element}).scrollIntoView(false)")
        box = self.bounds(selector)[index]
        self.drag(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def scroll(self, x, y, pixels):
        self._mouse("mouseWheel", x, y, deltaX=0, deltaY=pixels)
        frames = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        self._call("Runtime.evaluate", expression=frames, awaitPromise=True)

    def type(self, selector, text):
        """Replaces the field's text, and presses Enter."""
        self.click(selector)
        self.each(selector, "e.select()")
        self._call("Input.insertText", text=text)
        self._call("Input.dispatchKeyEvent", type="keyDown", key="Enter", windowsVirtualKeyCode=13)

    def screenshot(self):
        """A PNG file of the window."""
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])
