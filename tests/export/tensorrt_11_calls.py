"""Runs milpe's build and run code against the names and signatures of the real TensorRT 11 bindings.

The bindings import over placeholder libraries, but can make no object. So each object is a stand-in that allows only
what its real class has. This shows that the calls exist and fit, not that they work. Run by test_tensorrt.py.
"""

import re
import sys

import pytest
import tensorrt_bindings as real

from fake_cuda import FakeCuda
from milpe_runtime import Bundle, engines
from milpe_runtime.engines.protocol import Variant
from milpe_runtime.engines.trt.builder import _first_fault
from milpe_runtime.synthetic import synthetic_patches

CALLED = set()
SIMPLE_TYPES = {"str": str, "bool": bool, "int": int, "SupportsInt": int, "Buffer": bytes, "Dims": tuple}


def fits(value, annotation):
    names = [name.rpartition(".")[2] for name in re.findall(r"[\w.]+", annotation)]
    classes = [SIMPLE_TYPES.get(name) or getattr(real, name, None) for name in names]
    own = value.real_class if isinstance(value, StandIn) else type(value)
    return any(issubclass(own, it) for it in classes if isinstance(it, type))


def check_call(owner, name, arguments):
    """The name of the result's type, by the first overload that takes these arguments."""
    CALLED.add(f"{owner.__name__}.{name}")
    for parameters, result in re.findall(
        rf"^(?:\d\. )?{name}\((self: .*)\) -> (.*)$", getattr(owner, name).__doc__, re.M
    ):
        parameters = re.split(r", (?=\w+: )", parameters)[1:]
        required = sum(" = " not in it for it in parameters)
        annotations = [it.partition(": ")[2].partition(" = ")[0] for it in parameters]
        if required <= len(arguments) <= len(parameters) and all(map(fits, arguments, annotations)):
            return result.rpartition(".")[2].replace("nvonnxparser::I", "")
    raise TypeError(f"{owner.__name__}.{name} does not take {arguments}")


class StandIn:
    def __init__(self, real_class):
        self.__dict__["real_class"] = real_class

    def __setattr__(self, name, value):
        assert getattr(self.real_class, name).fset

    def __bytes__(self):
        assert self.real_class is real.IHostMemory
        return b"plan"

    def __getattr__(self, name):
        if isinstance(getattr(self.real_class, name), property):
            return 1

        def method(*arguments):
            result = check_call(self.real_class, name, arguments)
            if name in ANSWERS:
                return ANSWERS[name](*arguments)
            plain = {"bool": True, "int": 1, "None": None, "str": ""}
            return plain[result] if result in plain else StandIn(getattr(real, result))

        return method


class Api:
    __spec__, __version__ = real.__spec__, real.__version__

    def __getattr__(self, name):
        found = getattr(real, name)
        if name not in ("Builder", "OnnxParser", "Runtime"):
            return found
        return lambda *arguments: check_call(found, "__init__", arguments) and StandIn(found)


bundle = Bundle.open(sys.argv[1])
bags, n, width = 32, bundle.recipe.instances, bundle.feature_width
shapes = {"probabilities": (bags, 1), "attention": (bags, n)}


def set_input_shape(name, shape):
    shapes[name] = shape
    if name == "patches":
        shapes["features"] = (bags * n, width)
    return True


ANSWERS = {
    "set_input_shape": set_input_shape,
    "get_tensor_shape": lambda name: real.Dims(shapes[name]),
    "get_tensor_dtype": lambda name: {"patches": real.uint8, "mask": real.bool}.get(name, real.float32),
    "get_tensor_profile_shape": lambda *_: [real.Dims([99, 99])] * 3,
}

cuda = FakeCuda(pytest.MonkeyPatch())
sys.modules["tensorrt"] = Api()
engine = engines.load_engine(bundle.files, Variant("trt", "fp32", "cuda"))
for _ in range(3):
    engine.score([synthetic_patches(bundle.recipe, n)])
engine.close()
assert not cuda.live

_first_fault(StandIn(real.OnnxParser))
for removed in (lambda: real.BuilderFlag.FP16, lambda: StandIn(real.IExecutionContext).execute_async_v2):
    with pytest.raises(AttributeError):
        removed()
with pytest.raises(TypeError):
    StandIn(real.IBuilderConfig).set_timing_cache(StandIn(real.ITimingCache))
print(*sorted(CALLED))
