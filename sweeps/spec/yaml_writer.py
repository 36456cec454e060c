"""Writes a spec."""

from typing import Any

import yaml

from sweeps.spec.yaml_reader import scalar
from sweeps.values import KeptFloat


def as_yaml(document: dict[str, Any]) -> str:
    """Return YAML that our reader, which follows YAML 1.2, reads back as this very document."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.Node:
        try:
            is_plain = scalar(value) is value
        except ValueError:
            is_plain = False
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, None if is_plain else '"')

    def number(dumper: Dumper, value: float) -> yaml.Node:
        if value.is_integer() and not isinstance(value, KeptFloat):  # with a point it would be a `KeptFloat`
            return dumper.represent_scalar("tag:yaml.org,2002:float", f"{int(value)}.0e+0")
        return dumper.represent_float(value)

    Dumper.add_multi_representer(str, text)
    Dumper.add_representer(str, text)
    Dumper.add_representer(float, number)
    Dumper.add_representer(KeptFloat, number)
    return yaml.dump(
        document, Dumper=Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )
