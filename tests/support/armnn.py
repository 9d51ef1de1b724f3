"""Real Arm NN 23.08, through the driver that oracle/setup.sh builds."""

import dataclasses
import itertools
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from refops import TensorInfo, ops
from tests.support.tflite_files import encoding_of, stored


class Refused(Exception):
    """CpuRef refused the case, or crashed on it."""


class ArmNN:
    def __init__(self, run):
        self.run, self._server = str(run), None

    def close(self):
        if self._server:
            self._server.communicate()

    def __call__(self, op, *operands, to=None, **keywords):
        """The stored outputs of one layer."""
        if not self._server:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._server = subprocess.Popen([self.run, "serve"], text=True, **pipes)
        case, outputs = _case(op, operands, to, keywords, lambda x: {"hex": stored(x).tobytes().hex()})
        print(json.dumps(case), file=self._server.stdin, flush=True)
        replies = _reply(self._server.stdout)["outputs"]
        return [_array(bytes.fromhex(reply["hex"]), y) for reply, y in zip(replies, outputs, strict=True)]

    def time(self, op, *operands, to=None, repeat=3, **keywords):
        """The median time of one layer in seconds, and its stored outputs."""
        with tempfile.TemporaryDirectory() as folder:
            files = (Path(folder, str(i)) for i in itertools.count())

            def save(x):
                stored(x).tofile(path := next(files))
                return {"file": str(path)}

            case, outputs = _case(op, operands, to, keywords, save)
            case["outputs"] = [spec | {"file": str(next(files))} for spec in case["outputs"]]
            Path(folder, "case").write_text(json.dumps(case))
            verb = ["time", "--repeat", repeat] if repeat else ["cases"]
            reply = self._command(*verb, Path(folder, "case"))
            arrays = [
                _array(Path(spec["file"]).read_bytes(), y) for spec, y in zip(case["outputs"], outputs, strict=True)
            ]
            return _seconds(reply), arrays

    def model(self, path, inputs, outputs, repeat=0):
        """The median time of one inference in seconds, and the stored outputs."""
        with tempfile.TemporaryDirectory() as folder:
            arguments = ["tflite", path, "--repeat", repeat, "--output", Path(folder, "out")]
            for i, x in enumerate(inputs):
                x.tofile(Path(folder, str(i)))
                arguments += ["--input", Path(folder, str(i))]
            seconds = _seconds(self._command(*arguments))
            return seconds, [_array(Path(folder, f"out{i}.raw").read_bytes(), y.info) for i, y in enumerate(outputs)]

    def _command(self, *arguments):
        done = subprocess.run([self.run, *map(str, arguments)], capture_output=True, text=True, check=False)
        return _reply([*done.stdout.splitlines(), json.dumps({"error": done.stderr})])


def _reply(lines):
    reply = json.loads(next(line for line in lines if line.startswith("{")))  # Arm NN logs to the same stream
    if "error" in reply or "overruled" in reply:
        raise Refused(reply)
    return reply


def _seconds(reply):
    return reply.get("median_ms", reply["first_ms"]) / 1000


def _array(raw, info):
    return np.frombuffer(raw, info.dtype).reshape(info.shape)


def _spec(info):
    encoding = info.encoding
    spec = {"dtype": encoding.dtype, "shape": info.shape or (1,)}
    if encoding.is_quantized:
        spec |= {"scale": np.asarray(encoding.scale).tolist(), "offset": encoding.offset}
    return spec if encoding.axis is None else spec | {"axis": encoding.axis}


def _case(op, operands, to, keywords, contents):
    def info(x):
        return TensorInfo(x.shape, encoding_of(x))

    outputs = op.infer(*map(info, operands), to=to, **{name: info(x) for name, x in keywords.items()})
    fields = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
    fields = {name: value for name, value in fields.items() if value is not None and name != "shift_int16"}
    if fields.get("groups") == 1 and isinstance(op, ops.Convolution2d):
        del fields["groups"]
    if isinstance(op, ops.Pad) and outputs[0].encoding.is_quantized:
        fields["value"] = int(outputs[0].encoding.encode(op.value).data)  # Arm NN takes a code
    case = {
        "op": op.name,
        "fields": fields,
        "inputs": [_spec(info(x)) | contents(x) for x in operands],
        "keyword_inputs": {name: _spec(info(x)) | contents(x) for name, x in keywords.items()},
        "outputs": [_spec(y) for y in outputs],
    }
    if isinstance(op, ops.Rank):  # its output is Arm NN's one true scalar
        del case["outputs"][0]["shape"]
    return case, outputs
