"""YAML as people mean it: 010 is never octal, and a name stays as it was typed."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

# Whatever stands under these keys is text: a folder called 1.10, 1e3 or no keeps its name.
TEXT_KEYS = {"name", "output_dir", "root", "path", "map", "extends", "variant", "image_folder"}
TEXT_KEYS |= {"project", "entity", "group", "tags", "sheet", "weights"}
TEXT_KEYS |= {"path_column", "label_column", "split_column", "group_column"}
# Under these the keys are the user's own, whatever they are called.
FREE_KEYS = {"options", "rows", "columns"}
TAG = "tag:yaml.org,2002:"
WHOLE = re.compile(r"[-+]?[0-9][0-9_]*")
# YAML 1.1 wants a point and a signed exponent, and would take 1e-3 for text.
DECIMAL = re.compile(r"[-+]?([0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def is_text_key(key: str) -> bool:
    parts = key.split(".")
    return not TEXT_KEYS.isdisjoint(parts) and "options" not in parts


def value_of(loader: yaml.SafeLoader, node: yaml.Node, text: bool, free: bool = False) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [value_of(loader, item, text) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        keys = [str(key.value) for key, _ in node.value if key.tag != f"{TAG}merge"]
        if repeated := next((key for key in keys if keys.count(key) > 1), None):
            raise yaml.MarkedYAMLError(None, None, f"{repeated} is given twice", node.start_mark)
        loader.flatten_mapping(node)
        pairs = ((str(key.value), inner) for key, inner in node.value)
        return {
            key: value_of(loader, inner, text or (is_text_key(key) and not free), key in FREE_KEYS)
            for key, inner in pairs
        }
    if node.tag == f"{TAG}null":
        return None
    if text or getattr(node, "style", None):
        return node.value
    if DECIMAL.fullmatch(node.value):
        return (int if WHOLE.fullmatch(node.value) else float)(node.value.replace("_", ""))
    return loader.construct_object(node) if node.tag == f"{TAG}bool" else node.value


def from_yaml(source: str, text: bool = False) -> Any:
    """With `text`, every value is."""
    loader = yaml.SafeLoader(source)
    node = loader.get_single_node()
    return None if node is None else value_of(loader, node, text)


class Dumper(yaml.SafeDumper):
    """It quotes any text that `from_yaml` would take for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


Dumper.add_implicit_resolver(
    f"{TAG}float", re.compile(f"{DECIMAL.pattern}$"), list("-+.0123456789")
)


def to_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.dump(dict(settings), Dumper=Dumper, sort_keys=False, allow_unicode=True)
