"""Has Chromium's WGSL compiler validate every shader in a folder: python chromium.py DIR.

It refuses some that naga accepts, above all a barrier in divergent control flow, which hangs real GPUs.
"""

import http.server
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

# The check proves nothing unless this one is refused.
DIVERGENT = """@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) lane: u32) { if lane == 0u { workgroupBarrier(); } }"""

PAGE = """<script type=module>
let result = {};
try {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  for (const [name, code] of Object.entries(await (await fetch("/shaders")).json())) {
    const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
    result[name] = messages.filter((m) => m.type != "info").map((m) => `${m.type} in line ${m.lineNum}: ${m.message}`);
  }
} catch (error) {
  result = { WebGPU: [String(error)] };
}
await fetch("/result", { method: "POST", body: JSON.stringify(result) });
</script>"""

FLAGS = [
    "--headless",
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def validate(shaders):
    """Each shader's errors and warnings."""
    results = queue.Queue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write((json.dumps(shaders) if self.path == "/shaders" else PAGE).encode())

        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    browser = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [browser, *FLAGS, *as_root, f"--user-data-dir={profile}", f"http://127.0.0.1:{server.server_port}/"]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            return results.get(timeout=300)
        except queue.Empty:
            sys.exit("Chromium did not answer")
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def main():
    shaders = {path.name: path.read_text() for path in sorted(Path(sys.argv[1]).glob("*.wgsl"))}
    messages = validate(shaders | {"divergent": DIVERGENT})
    control = messages.pop("divergent", [])
    faults = [f"{name}: {message}" for name, found in messages.items() for message in found]
    if faults or not control or not shaders or messages.keys() != shaders.keys():
        sys.exit("\n".join(faults) or "the check did not run, or a divergent barrier passed it")
    print(f"{len(shaders)} shaders are valid")


if __name__ == "__main__":
    main()
