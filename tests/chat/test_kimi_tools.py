"""Kimi's published renderings, and its declarations of tools."""

import json

import pytest
from chat_models import tool, user


@pytest.fixture
def declared(ask, published):
    def declare(*tools):
        text = ask(model=published["kimi-k2.6"].folder, messages=[user("Q")], tools=tools)["text"]
        return text.removeprefix("<|im_system|>tool_declare<|im_middle|>").partition("<|im_end|>")[0]

    return declare


def in_namespace(functions):
    return "# Tools\n\n## functions\nnamespace functions {" + functions + "}\n"


def test_the_published_examples(ask, published, templates):
    examples = json.loads((templates / "kimi-k2.6_examples.json").read_text())
    assert examples
    for example in examples:
        variables = example["input"]
        messages = variables.pop("messages")
        tools = [tool("f") | given for given in variables.pop("tools", [])]  # the examples' tools have no names
        reply = ask(model=published["kimi-k2.6"].folder, messages=messages, tools=tools, variables=variables)
        assert reply["text"] == example["output"]


def test_fields_with_their_comments(declared):
    properties = {
        "unit": {"type": "string", "enum": ["c", "é"], "default": "c", "maxLength": 1},
        "days": {"type": "integer", "minimum": 1, "maximum": 7.0, "default": 3},
        "zone": {"type": "string", "description": "Where\n\nexactly", "pattern": "^a", "minLength": 2},
        "city": {"type": ["string", "integer", "object", "array", "null"], "default": None},
        "exact": {"type": "boolean", "default": False},
        "mixed": {"anyOf": [{"enum": [1.5, True, None]}, {}], "default": {"b": [True], "a": 1}},
    }
    parameters = {"type": "object", "properties": properties, "required": ["zone", "city"]}
    assert declared(tool("weather", parameters, description="Looks\nup"), tool("now")) == in_namespace("""
// Looks
// up
type weather = (_: {
  city: string | number | {} | Array<any> | null,
  // Where

  // exactly
  // minLength: 2, pattern: ^a
  zone: string,
  // maximum: 7.0, minimum: 1
  // Default: 3
  days?: number,
  // Default: False
  exact?: boolean,
  // Default: {"a": 1, "b": [true]}
  mixed?: 1.5 | True | None | any,
  // Default: "c"
  unit?: "c" | "é"
}) => any;
type now = (_: {}) => any;
""")


def test_arrays_and_objects(declared):
    point = {"type": "object", "properties": {"x": {"type": "number"}}, "additionalProperties": False}
    properties = {
        "a": {"type": "array", "minItems": 1},
        "b": {"type": "array", "items": point},
        "c": {"type": "array", "items": {"type": "string", "description": "A tag"}},
        "d": {"type": "object", "additionalProperties": {"type": "integer"}},
    }
    assert declared(tool("f", {"properties": properties, "additionalProperties": True})) == in_namespace("""
type f = (_: {
  // minItems: 1
  a?: Array<any>,
  b?: Array<{
    x?: number,
    [k: string]: never
  }>,
  c?: Array<
    // A tag
    string
  >,
  d?: {
    [k: string]: number
  },
  [k: string]: any
}) => any;
""")


def test_definitions_and_references(declared):
    leaf = {"type": "object", "description": "A leaf", "properties": {"v": {"type": "string"}}}
    properties = {"next": {"$ref": "#"}, "leaf": {"$ref": "#/$defs/Leaf"}}
    parameters = {"$defs": {"Leaf": leaf}, "properties": properties, "required": ["next"]}
    assert declared(tool("f", parameters, description="Walks")) == in_namespace("""
interface parameters {
  leaf?: Leaf,
  next: parameters
}
// A leaf
interface Leaf {
  v?: string
}
// Walks
type f = (_: parameters) => any;
""")


@pytest.mark.parametrize("depth", [0, 40])
@pytest.mark.parametrize("schema", [{"oneOf": [{}]}, {"$ref": "#/$defs/Absent"}, {"$ref": "other.json"}])
def test_what_the_format_cannot_spell_falls_back_to_sorted_json(declared, schema, depth):
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    given = tool("f", {"type": "object", "properties": {"b": schema, "a": {"default": 0.1, "type": "number"}}})
    assert declared(given) == json.dumps([given], sort_keys=True, separators=(",", ":"))
