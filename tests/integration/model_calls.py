"""Short ways to write model documents and to call the registry."""

from urllib.parse import quote

U8 = {"num_bits": 8, "range_max": 255}
NARROW = {"num_bits": 8, "range_min": -127, "range_max": 127}


def affine(name, *scales, zero_point=0, key="name", **fields):
    params = [{"affine_params": {"scale": scale, "zero_point": zero_point}} for scale in scales]
    return {key: name, "params": params, **fields}


def pin(name, scale, zero_point=0):
    return {"name": name, "scale": scale, "zero_point": zero_point}


def tensor(name, *shape, dtype="f32"):
    return {"name": name, "dtype": dtype, "shape": shape}


class Model:
    def __init__(self, daemon, name):
        self.daemon = daemon
        self.name = name
        self.path = f"/v1/models/{quote(name, safe='')}"

    def call(self, method, suffix="", body=None, **options):
        return self.daemon.call(f"{method} {self.path}{suffix}", body, **options)

    def put(self, entries, **fields):
        return self.call("PUT", body={"entries": entries, **fields})

    def get(self):
        return self.call("GET")

    def force(self, *pins, **fields):
        return self.call("POST", "/force", {"tensors": pins, **fields})

    def unforce(self, *names):
        return self.call("POST", "/unforce", {"names": names})

    def label(self, label, version):
        return self.call("PUT", f"/labels/{quote(label)}", {"version": version})

    def resolve(self, *names, **fields):
        return self.call("POST", "/resolve", {"names": names, **fields})

    def tensors(self, *names):
        return self.resolve(*names).ok().json()["tensors"]

    def params(self, *names):
        return [resolved["params"] for resolved in self.tensors(*names)]
