"""Ctrl-C, and memory that the system refuses."""

import sys

import pytest

# Each call would take hours, so a script that is not interrupted runs into the fixture's time limit.
INTERRUPT = """
import _thread, signal, threading, numpy, anywarp

signal.signal(signal.SIGINT, signal.default_int_handler)

def assert_interrupted(call):
    threading.Timer(0.5, _thread.interrupt_main).start()
    try:
        call()
    except KeyboardInterrupt:
        return
    raise AssertionError("it finished")
"""


def test_ctrl_c_stops_an_operator_and_its_gradient(python):
    script = """
        from interrupt import *
        from anywarp import _devices, _native

        def correlate(side):
            x = numpy.ones((1, 4, side, side), "f4")
            return anywarp.spatial_correlation(x, x, kernel_size=201, patch_size=5, backend="cpu")

        assert_interrupted(lambda: correlate(2500))
        assert correlate(201)[0, 2, 2, 0, 0] == 4 * 201 * 201

        align, image = _native.Operator("roi_align", '{"output_size": 1}'), numpy.ones((1, 1, 1000, 1000), "f4")

        def gradient(count):
            boxes = numpy.tile(numpy.float32([0, 0, 0, 999, 999]), (count, 1))
            return align.backward(_devices.device("cpu"), [image, boxes, numpy.ones((count, 1, 1, 1), "f4")], [0])[0]

        assert_interrupted(lambda: gradient(1_000_000))
        assert abs(gradient(1).sum() - 1) < 1e-3
    """
    python(script, files={"interrupt.py": INTERRUPT})


def test_ctrl_c_stops_a_model(python):
    pytest.importorskip("onnx")
    script = """
        from interrupt import *
        import onnx
        from onnx import helper

        nodes = [helper.make_node("MatMul", [f"x{n}", "x0"], [f"x{n + 1}"]) for n in range(5000)]
        ports = [[helper.make_tensor_value_info(name, 1, ["n", "n"])] for name in ("x0", "x5000")]
        onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ports), opset_imports=[helper.make_opsetid("", 18)]), "m.onnx")
        model = anywarp.Model("m.onnx", "cpu")
        assert_interrupted(lambda: model.run({"x0": numpy.eye(4000)}))
        assert (model.run({"x0": numpy.eye(3)})["x5000"] == numpy.eye(3)).all()
    """
    python(script, files={"interrupt.py": INTERRUPT})


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space as Linux does")
def test_memory_that_the_system_refuses_is_a_memory_error(python):
    python("""
        import mmap, resource, numpy, anywarp

        image = numpy.random.default_rng(0).integers(0, 255, (400, 640, 3), "u1")
        motion, planes = numpy.ones((400, 640, 2), "f4"), numpy.ones((1, 8, 200, 200), "f4")
        anywarp.write_flow("flow.kitti.png", motion)
        anywarp.write_flow("frame.png", motion)
        flow = anywarp.Flow(backend="cpu")
        calls = [
            lambda: anywarp.correlation(planes, planes, backend="cpu"),
            lambda: flow(image, image),
            lambda: flow("frame.png", "frame.png"),
            lambda: anywarp.read_flow("flow.kitti.png"),
            lambda: anywarp.write_flow("other.kitti.png", motion),
            lambda: anywarp.flow_to_rgb(motion),
        ]
        unlimited, refusals = resource.getrlimit(resource.RLIMIT_AS), 0
        for call in calls:
            for room in range(1 << 20, 1 << 29, 1 << 19):
                with open("/proc/self/statm") as sizes:
                    used = int(sizes.read().split()[0]) * mmap.PAGESIZE
                resource.setrlimit(resource.RLIMIT_AS, (used + room, unlimited[1]))
                try:
                    call()
                    break
                except MemoryError:
                    refusals += 1
                finally:
                    resource.setrlimit(resource.RLIMIT_AS, unlimited)
            else:
                raise AssertionError("it never succeeded")
        assert refusals > 10
    """)
