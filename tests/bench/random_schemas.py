"""Varied JSON schemas, the same for a seed on every machine, of the kinds that typed clients write."""

import random

NAMES = ["name", "city", "title", "year", "price", "tags", "status", "rating", "author", "is_open", "größe", 'a "b"']
PATTERNS = [r"^[A-Z]{3}-[0-9]{2,4}$", r"^#[0-9a-f]{6}$", r"^(yes|no|maybe)[.!]$", r"^[a-z]{1,8}(/[a-z]{1,8}){0,2}$"]
FORMATS = ["date", "email", "ipv4", "uuid"]


def leaf(dice):
    low = dice.randint(-50, 2000)
    return dice.choice(
        [
            {"type": "string"},
            {"type": "string", "minLength": 2, "maxLength": dice.randint(2, 30)},
            {"type": "string", "pattern": dice.choice(PATTERNS)},
            {"type": "string", "format": dice.choice(FORMATS)},
            {"type": "integer"},
            {"type": "integer", "minimum": low, "maximum": low + dice.randint(0, 500)},
            {"type": "integer", "multipleOf": dice.randint(2, 9), "exclusiveMinimum": 0, "maximum": 1000},
            {"type": "number", "minimum": low / 10, "exclusiveMaximum": low / 10 + 2.5},
            {"type": "boolean"},
            {"type": ["integer", "null"]},
            {"enum": dice.sample(["red", "green", "in stock", "日本", 1, 2.5, None, True, "line\nbreak"], 3)},
            {"const": dice.choice(["v1", 42, {"x": [1]}])},
        ]
    )


def record(dice, depth, definitions):
    names = dice.sample(NAMES, dice.randint(1, 4 - depth))
    return {
        "type": "object",
        "properties": {name: value(dice, depth + 1, definitions) for name in names},
        "required": [name for name in names if dice.random() < 0.8],
        "additionalProperties": dice.choice([False, False, False, {"type": "boolean"}]),
    }


def value(dice, depth, definitions):
    def inner():
        return value(dice, depth + 1, definitions)

    match dice.choice(["leaf"] * 7 + ["record", "list", "tuple", "any", "one", "all", "ref"]) if depth < 3 else "leaf":
        case "record":
            return record(dice, depth, definitions)
        case "list":
            return {"type": "array", "items": inner(), "minItems": dice.randint(0, 2), "maxItems": 3}
        case "tuple":
            return {"type": "array", "prefixItems": [inner(), inner()], "items": False, "minItems": 2}
        case "any":
            return {"anyOf": [inner(), inner()]}
        case "one":
            cases = [{"kind": {"const": kind}, "value": leaf(dice)} for kind in ("cat", "dog")]
            return {"oneOf": [{"type": "object", "properties": case, "required": list(case)} for case in cases]}
        case "all":
            return {"allOf": [{"type": "integer", "minimum": 3}, {"maximum": dice.randint(3, 99)}]}
        case "ref":
            name = f"Node{len(definitions)}"
            link = {"anyOf": [{"type": "null"}, {"$ref": f"#/$defs/{name}"}]}
            parts = {"value": leaf(dice), "next": link}
            definitions[name] = {"type": "object", "properties": parts, "required": list(parts)}
            definitions[name]["additionalProperties"] = False
            return {"$ref": f"#/$defs/{name}"}
    return leaf(dice)


def random_schema(seed):
    dice, definitions = random.Random(seed), {}
    schema = value(dice, 1, definitions) if seed % 10 == 9 else record(dice, 0, definitions)
    return schema | ({"$defs": definitions} if definitions else {})
