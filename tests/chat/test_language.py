"""The template language, construct by construct, against Jinja2."""

import itertools
import random

import pytest
from reference import jinja2_text

DATA = {
    "s": "  Héllo, wörld-你好 it's \n",
    "n": 7,
    "xs": [3, 1, 2, 1],
    "words": ["b", "A", "a", "C"],
    "d": {"z": 1, "a": 2.0, "items": None, "m": {"é\n": [True, {}, []]}},
    "people": [{"name": "b", "age": 3, "pet": {"kind": "cat"}}, {"name": "A", "age": 30, "pet": {}}],
    "odd_text": '"\\/\b\f\n\r\t\x00\x1f\x7f\x85\xa0\u200b\u2028é😀\U000e0001<>&',
    "floats": [0.1, 1e15, 1e16, 1e-4, 1e-5, -0.0, 1 / 3, 2.5e-300, 123456789.125, 1e22, 5e-324],
}

# Each is rendered inside {{ }}. They are separated by a semicolon or a line's end.
EXPRESSIONS = r"""
1; 1.50; 1e3; 2.5E-3; true; False; none; None; 'a' "b"; (); (1,); 1, 2; [1, [2,],]; {'a': {'b': 1}}; {1: 2, 1: 3}
'\n\t\\\'\"\x41\u00e9\U0001F600\101\0\q'; '}}'; "%}"; missing; [missing]; d; floats; [odd_text, s, "'"]
1 + 2 * 3 - 4; 2 ** 3 ** 2; -2 ** 2; 2 ** -1; 7 / 2; -7 // 2; -7 % 3; 7 % -3; 7.5 // -2; -7.5 % 2; --n; +n; -0.0
true + 1; 'a' ~ 1 ~ none ~ missing; 'n' ~ n * 2; 'ab' * 2; 2 * [1]; 'a' * -1; xs + words; (1,) + (2,); -n | abs
1 < n <= 7; 3 > 2 > 2; 'a' < 'b'; [1, 2] < [1, 3]; [1] < [1, 0]; 1 == 1.0; d == d; {'a': 1} != {'a': 2}; (1,) == [1]
'ö' in s; '' in s; 2 in xs; 'z' in d; 5 not in xs; 1 in missing; not 1 in xs; missing == missing; none == missing
0 or '' or 'x'; 1 and [] and 2; not not n; n or missing.x; 'a' if 0 else 'b' if 1 else 'c'; 'a' if 0
d.z; d['a']; d.m['é\n'][0]; xs.0; [[1, 2]].0.1; xs[-1]; xs[9]; d.nothing; none.x; n[0]; s[3]; s[-2]; d['items']
d.items is callable; people[0]['keys'] is defined; xs['a']; xs[1:]; xs[:-1]; xs[::-1]; s[3:16]; s[::-2]; s[:]; ''[::-1]
d.get('z'); d.get('q'); d.get('q', 5); d.get('items', 5); d.keys() | list; d.values() | list; d.items() | list
s.strip(); s.lstrip(' H'); s.rstrip('\n s'); '你好你'.strip('你'); '\x1c\x85\u3000a\u200b'.strip(); s.strip(none)
s.split(); s.split(none, 1); s.split('l'); s.split('l', 2); s.split(sep=',', maxsplit=0); ''.split(); ''.split('a')
'a\r\nb\n\nc\x0bd\r'.splitlines(); s.startswith('  H'); s.endswith(('x', '\n')); 'a'.endswith('aa')
s.upper(); s.lower(); s.title(); 'éA b'.capitalize(); s.replace('l', 'LL'); s.replace('l', '', 1); s.count('l')
s.find('好'); s.find('q'); '-'.join(words); 'abc'.removeprefix('a'); 'abc'.removesuffix('bc'); 'abc'.removesuffix('a')
'{} {{{}}}'.format(1, 'b'); '{1}{0}{k}'.format('a', 'b', k=n)
missing | default('x'); none | default('x'); '' | d('x', true); missing | default; 0 | default(1, boolean=true)
s | length; d | count; missing | length; s | trim; n | trim; 'xax' | trim('x'); s | upper; s | lower; s | title
'(aB) c' | title; 'aB' | capitalize; s | replace('l', 1); n | string + 'x'; s | safe; s | list; d | list; missing | list
'a\n\nb\n' | indent; 'a\n\nb' | indent(2, true, true); 'a\nb' | indent('> ', first=true); '' | indent
' 42 ' | int; '4.9' | int; 'x' | int; 'x' | int(7); -4.9 | int; none | int; true | int; '1.5' | float; '' | float
xs | first; s | last; [] | first; d | first; xs | reverse | list; s | reverse; xs | sum; people | sum('age', 1)
xs | join; words | join(', '); people | join('/', attribute='name'); xs | min; words | max; [] | max
people | max(attribute='age'); xs | sort; words | sort; words | sort(true); words | sort(case_sensitive=true)
people | sort(attribute='name'); d | dictsort; {'a': 2, 'b': 1} | dictsort(by='value'); d | dictsort(reverse=true)
xs | unique | list; words | unique | list; d | items | list; missing | items | list; none | select | list
[0, 1, ''] | select | list; xs | select('odd') | list; xs | reject('equalto', 1) | list; xs | select('>', 1) | list
people | selectattr('pet.kind', 'defined') | list; people | rejectattr('pet') | list; 1 if [] | select else 2
people | selectattr('name', 'in', ['A']) | map(attribute='age') | first; words | map('upper') | join
people | map(attribute='pet.kind', default='-') | list; words | map('replace', 'a', 'x') | list
[xs] | map(attribute='0') | list
d | tojson; d | tojson(indent=2); d | tojson(indent=0); d | tojson(indent='\t', sort_keys=true); floats | tojson
d | tojson(separators=(',', ':')); odd_text | tojson; odd_text | tojson(ensure_ascii=true); {1: (2,), none: 1} | tojson
n is odd; n is not even; n is divisibleby 7; n is divisibleby(2); n is in xs; n is eq 7; n is ge 8; n is lt 8 and 1
n is ne 7; n is le 7; n is gt 7; false is sameas false; 0 is sameas false; not n is defined
range(3) | list; range(1, 8, 3) | list; range(3, -1, -1) | list; range(0) | list; dict(a=1); namespace(d, b=2).z
strftime_now('%Y') | length; strftime_now('')
"""

MISTAKES = r"""
missing.x; missing[0]; missing + 1; 'a' + 1; 'a' + none; 1 / 0; 1 % 0; 1 < 'a'; 1 in 'a'; 1 in 1; n[1:]
xs[::0]; -'a'
n(); missing(); none | length; missing | tojson; xs | select | length; xs | items | list; [1, 'a'] | sort; s.split('')
range(1, 2, 0); range('a'); xs.append(1); '{'.format(); raise_exception('no'); 1 +; (1; [1 2]; a.; a b; 'a; $; '\x4'
"""

STATEMENTS = [
    "{% if n > 9 %}a{% elif n > 8 %}b{% elif n %}c{% else %}d{% endif %}{% if 0 %}e{% else %}f{% endif %}",
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ loop.length }}<{{ loop.previtem }}|{{ loop['nextitem'] }}>{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in missing %}a{% endfor %}",
    "{% for c in 'é你' %}{{ c }},{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %}{% for (a, b), c in [[[1, 2], 3]] %}{{ b }}{% endfor %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in xs %}{% break %}{% else %}else{% endfor %}{% for x in xs %}{% else %}else{% endfor %}",
    "{% for x in xs %}{% for y in xs %}{{ loop.index }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}{{ x }}",
    "{% set a = 1 %}{% for x in xs %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}",
    "{% for x in xs %}{% if loop.first %}{% set a = 1 %}{% endif %}[{{ a }}]{% endfor %}",
    "{% if true %}{% set n = n + 1 %}{% endif %}{{ n }}{% set a, b = 1, 2 %}{{ b }}",
    "{% set ns = namespace(t='') %}{% for w in words %}{% set ns.t = ns.t + w %}{% endfor %}{{ ns.t }}{{ ns.u }}",
    "{% set a = s + 'x' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a }}{{ b }}{{ c }}{{ a[:2] + '3' }}{{ a }}",
    "{% set a %} {{ n }}{% set n = 1 %} {% endset %}[{{ a }}{{ n }}]{% set b | trim | upper %} b {% endset %}{{ b }}",
    "{% filter upper | replace('A', 'b') %}a{{ s }}{% endfilter %}",
    "{% macro m(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=2) }}{{ m(b=1) | length }}",
    "{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(20) }}",
    "{% macro m() %}{{ a }}{{ x }}{% set a = 2 %}{% endmacro %}{% set a = 1 %}{% for x in xs %}{{ m() }}{% endfor %}",
    "a\r\nb\rc{{ 'd\r\ne' }}{{ 'f\\\ng' }}\n\n",
    "{ } {# {{ é #} #} %} }} \x00{",
    "",
]

BROKEN_STATEMENTS = [
    "{% if 1 %}",
    "{% endif %}",
    "{% for x in xs %}{% endif %}",
    "{% if 1 %}{% else %}{% else %}{% endif %}",
    "{% for x in none %}{% endfor %}",
    "{% for a, b in [[1]] %}{% endfor %}",
    "{% set a, b = xs %}",
    "{% set d.z = 1 %}",
    "{% break %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=2) }}",
    "{# a",
    "{{ 1",
    "{% %}",
]


def in_tags(expressions):
    return ["{{ " + one + " }}" for line in expressions.strip().splitlines() for one in line.split("; ")]


def check(ask, sources, should_fail=False):
    """With should_fail=None, a source may do either, as long as Jinja2 does the same."""
    differences = []
    for source in sources:
        expected, reply = jinja2_text(source, DATA), ask(template=source, data=DATA)
        assert should_fail in (None, expected is None), source
        if reply.get("text") != expected:
            differences.append((source, expected, reply.get("text", reply)))
    assert differences == []


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions(ask):
    check(ask, in_tags(EXPRESSIONS))


def test_statements(ask):
    check(ask, STATEMENTS)


def test_what_jinja2_refuses_is_refused(ask):
    check(ask, in_tags(MISTAKES) + BROKEN_STATEMENTS, should_fail=True)


def test_every_kind_of_value_against_every_test_of_kind(ask):
    tests = "defined undefined none string mapping boolean integer float number sequence iterable callable true false"
    values = "[missing, none, true, false, 0, 1, 1.0, '', [], (), {}, xs | select, namespace(), range]"
    check(ask, ["{% for v in " + values + " %}{{ v is " + test + " }}{% endfor %}" for test in tests.split()])


def test_slices(ask):
    bounds = "[none, -9, -4, -1, 0, 1, 4, 9]"
    loops = f"{{% for a in {bounds} %}}{{% for b in {bounds} %}}{{% for c in [none, 1, 2, -1, -3] %}}"
    check(ask, [loops + "{{ xs[a:b:c], 'aé你😀'[a:b:c] }}" + "{% endfor %}" * 3])


def test_operators_on_every_pair_of_kinds(ask):
    values = ["missing", "none", "true", "-n", "2.5", "words[0]", "xs", "d"]
    operators = ["+", "*", "//", "<=", "==", "~"]
    cases = itertools.product(values, operators, values)
    check(ask, ["{{ " + " ".join(case) + " }}" for case in cases], should_fail=None)


def test_white_space_around_tags(ask):
    dice = random.Random(1)

    def piece():
        opener, closer = dice.choice([("{%", " set a = 1 {}%}}"), ("{#", " c {}#}}"), ("{{", " n {}}}}}")])
        sign = dice.choice(["", "-"] if opener == "{{" else ["", "", "-", "+"])
        text = "".join(dice.choices([" ", "\t", "\n", "\n", "\r\n", "\u3000", "x"], k=dice.randrange(4)))
        return dice.choice([text, opener + dice.choice(["", "", "-", "+"]) + closer.format(sign)])

    check(ask, ["".join(piece() for _ in range(8)) for _ in range(400)])


def test_transformers_generation_tag_only_passes_its_body_on(ask):
    assert ask(template="a{% generation %}{{ 1 }}{% endgeneration %}b")["text"] == "a1b"


@pytest.mark.parametrize(
    ("source", "status", "error"),
    [
        ("\n{% include 'a' %}", "unsupported", "line 2: the statement 'include' is not supported"),
        ("{{ 'a\n' }}\n{{ 1 | wordwrap }}", "unsupported", "line 3: the filter 'wordwrap' is not supported"),
        ("{# \n #}{{ 1 is escaped }}", "unsupported", "line 2: the test 'escaped' is not supported"),
        ("{{ 'a'.zfill(2) }}", "unsupported", "line 1: the function or method 'zfill' is undefined or not supported"),
        ("{{ 1 | int(base=2) }}", "unsupported", "line 1: the argument 'base' of int is not supported"),
        ("{{ '%s' % 1 }}", "unsupported", "line 1: formatting a string with % is not supported"),
        ("{{ 2 ** 63 }}", "unsupported", "line 1: integers beyond 64 bits are not supported"),
        ("{% if 1 %}\n\n{% endfor %}", "invalid", "line 3: expected 'endif', not 'endfor'"),
        ("\n{{ 'a }}\n\n", "invalid", "line 2: a string is never closed"),
        ("{{ 1 +\n{}.a.b }}", "invalid", "line 2: cannot look inside 'a', which is undefined"),
        ("\r\n{{ raise_exception('One\\ntwo') }}", "invalid", "line 2: One two"),
        ("{{ raise_exception('é' * 999) }}", "invalid", "line 1: " + "é" * 199),
    ],
    ids=lambda value: value[:24],
)
def test_errors_name_their_line_and_cause(ask, source, status, error):
    assert ask(template=source) == {"status": status, "error": error}


def doubled(start, step, times=60):
    loop = f"{{% for _ in range({times}) %}}{{% set ns.v = {step} %}}{{% endfor %}}"
    return f"{{% set ns = namespace(v={start}) %}}" + loop


SPIN = "{% set r = range(1000) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("source", "limit"),
    [
        (SPIN, "steps"),
        ("{{ '' * 10 ** 18 }}", "steps"),
        (doubled("1", "[ns.v, ns.v]") + "{{ ns.v == ns.v }}", "steps"),
        (doubled("1", "[ns.v, ns.v]") + "{{ ns.v | tojson }}", "steps"),
        ("{% set s = 'a' * 10000 %}{% for _ in range(1000) %}{{ 'b' in s }}{% endfor %}", "steps"),
        (doubled("'a'", "ns.v + ns.v"), "memory"),
        (doubled("[1]", "ns.v + ns.v"), "memory"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested"),
        (doubled("1", "[ns.v]", 1000) + "{{ ns.v }}", "nested"),
        ("{{ " + "(" * 10_000 + "}}", "nested"),
        ("{{ " + "-" * 10_000 + "1 }}", "nested"),
        ("{{ 1" + " + 1" * 10_000 + " }}", "nested"),
        ("{% if 1 %}" * 10_000, "nested"),
    ],
    ids=lambda value: value[-24:],
)
def test_limits(ask, source, limit):
    reply = ask(template=source, small_limits=True)
    assert reply["status"] == "invalid" and limit in reply["error"]


def test_the_usual_limits_stop_a_loop_and_allow_a_long_conversation(ask):
    assert "30000000 steps" in ask(template=SPIN)["error"]
    assert "100000 numbers" in ask(template="{{ range(10 ** 9) }}")["error"]
    gathered = doubled("''", "ns.v + piece", 5000) + "{{ ns.v | length }}"
    assert ask(template=gathered, data={"piece": "x" * 1000})["text"] == "5000000"


@pytest.mark.parametrize(
    "expression",
    [
        "'a' + q + own ~ q * 2",
        "('ab' + q)[1:3] + (q + 'a')[::-1] + q[0]",
        "('a' + q + 'b').strip('aQ') + (' a' + q) | trim",
        "(q + 'a,b' + q).split(',') | join('c') + 'd'.join([q, 'e'])",
        "q.replace('Q', 'a') + 'aba' | replace('b', q) + 'a{}'.format(q)",
        "{q: ['a', q], 'b': m} | tojson(indent=1) + [q, 'a', m] | string",
        "([q, 'a'] + m.keys() | list + q | list) | sort | join + ('a\n' + q) | indent",
        "wrap(q)",
    ],
)
def test_each_byte_keeps_its_origin(ask, expression):
    """Here the data is all capitals, and nothing else is."""
    source = "{% macro wrap(x) %}a{% set y %}b{{ x }}{% endset %}{{ y }}{% endmacro %}{{ " + expression + " }}"
    reply = ask(template=source, own={"own": "own"}, data={"q": "QR", "m": {"K": "V"}})
    assert set(reply["origins"]) == {"d", "t"}
    assert reply["origins"] == "".join("d" if letter.isupper() else "t" for letter in reply["text"])


def test_what_is_derived_from_data_is_data(ask):
    source = "{{ q | upper }}{{ q | title }}{{ n }}{{ n / 2 }}{{ strftime_now(q) }}{{ (q | tojson(true))[1:-1] }}"
    assert set(ask(template=source, data={"q": 'aé"\n', "n": 3})["origins"]) == {"d"}
