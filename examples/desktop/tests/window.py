"""The example's window, as a user sees and handles it."""

import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np
from Xlib import X, display
from Xlib.protocol import event

ROOT = Path(__file__).parents[3]


def until(condition, what):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, f"never {what}"
        time.sleep(0.05)
    return result


def ffmpeg(*arguments):
    return subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], check=True, stdout=subprocess.PIPE).stdout


def pixels(*source, size):
    raw = ffmpeg(*source, "-frames:v", "1", "-s", "{}x{}".format(*size), "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    return np.frombuffer(raw, np.uint8).reshape(size[1], size[0], 3).astype(float)


class Window:
    def __init__(self, folder, hub, arguments):
        # With no portal on the bus, the file dialog is zenity's.
        self.chosen, self.cache = folder / "chosen", folder / "cache"
        (folder / "zenity").write_text(f"#!/bin/sh\ncat '{self.chosen}'\n")
        (folder / "zenity").chmod(0o755)
        variables = {
            "PATH": f"{folder}:{os.environ['PATH']}",
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={folder}/no-bus",
            "RUST_LOG": "desktop=debug,anywarp=warn",
            "ANYWARP_CACHE_DIR": str(self.cache),
            "ANYWARP_MODELS_MIRROR": hub.address,
            "HF_ENDPOINT": hub.address,
            "HF_HUB_CACHE": str(self.cache / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DOWNLOAD_TIMEOUT": "120",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "WAYLAND_DISPLAY": "",
            "WINIT_X11_SCALE_FACTOR": "1",
        }
        self.log, self.seen = folder / "log", 0
        with self.log.open("w") as log:
            command = [ROOT / "target/debug/examples/desktop", *arguments]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | variables)
        self.expect("drew")
        self.id = self.xdotool("search", "--sync", "--name", "^anywarp$").strip()
        self.display = display.Display()

    def xdotool(self, *arguments):
        return subprocess.check_output(["xdotool", *map(str, arguments)], text=True)

    def expect(self, pattern):
        """Waits for it in the log, and gives all that came since the last one."""

        def find():
            assert self.process.poll() is None, self.log.read_text()
            return re.compile(f"(?s:.*?){pattern}").match(self.log.read_text(), self.seen)

        found = until(find, f"logged {pattern}")
        self.seen = found.end()
        return found[0]

    def click(self, x, y):
        self.xdotool("mousemove", x, y)
        time.sleep(1)
        drawn = self.log.read_text().count("drew")
        self.xdotool("click", 1)
        # A list that the click opens is there only once the window has drawn it, which takes long on a busy machine.
        until(lambda: self.log.read_text().count("drew") >= drawn + 2, "drew after a click")
        time.sleep(1)

    def send(self, kind, *data):
        window = self.display.create_resource_object("window", int(self.id))
        padded = [*data, 0, 0, 0, 0][:5]
        window.send_event(
            event.ClientMessage(window=window, client_type=self.display.get_atom(kind), data=(32, padded))
        )
        self.display.flush()

    def receive(self, kind):
        def take():
            arrived = self.display.pending_events() and self.display.next_event()
            return arrived if arrived and arrived.type == kind else None

        return until(take, f"got X event {kind}")

    def drop(self, *paths):
        """As a file manager does, by the XDND protocol."""
        atom, source = self.display.get_atom, self.display.screen().root.create_window(0, 0, 1, 1, 0, X.CopyFromParent)
        source.set_selection_owner(atom("XdndSelection"), X.CurrentTime)
        self.send("XdndEnter", source.id, 5 << 24, atom("text/uri-list"))
        self.send("XdndPosition", source.id, 0, 300 << 16 | 300, X.CurrentTime, atom("XdndActionCopy"))
        asked = self.receive(X.SelectionRequest)
        listed = "".join(f"{path.as_uri()}\r\n" for path in paths).encode()
        asked.requestor.change_property(asked.property, asked.target, 8, listed)
        fields = {name: getattr(asked, name) for name in ["time", "requestor", "selection", "target", "property"]}
        asked.requestor.send_event(event.SelectionNotify(**fields))
        self.send("XdndDrop", source.id, 0, X.CurrentTime)

    def cached(self):
        return [path for path in self.cache.rglob("*") if path.is_file()]

    def screen(self):
        return ["-f", "x11grab", "-draw_mouse", "0", "-video_size", "900x800", "-i", os.environ["DISPLAY"]]

    def close(self):
        self.send("WM_PROTOCOLS", self.display.get_atom("WM_DELETE_WINDOW"))
        assert self.process.wait(120) == 0, self.log.read_text()
