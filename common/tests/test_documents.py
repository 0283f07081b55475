import pytest
from hypothesis import given
from hypothesis import strategies as st

from muster_common.documents import DocumentError, dump, load, read_objects

SCALARS = {
    "yes": True,
    "Off": False,
    "n": False,
    "~": None,
    "": None,
    "'yes'": "yes",
    "!!str 1": "1",
    "0644": 420,
    "0o17": 15,
    "0x1F": 31,
    "1_000": 1000,
    "-0": 0,
    "09": 9.0,
    "1e3": 1000.0,
    "1.10": 1.1,
    "2030-01-01": "2030-01-01",
    "1:30": "1:30",
    "1.2.3": "1.2.3",
    "1e999": "1e999",
    "=": "=",
    "500m": "500m",
}


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_scalars_mean_what_they_mean_to_kubectl(text, value):
    found = load(f"key: {text}")["key"]
    assert (found, type(found)) == (value, type(value))


def test_yaml_1_2_has_fewer_booleans():
    assert load("[yes, on, true]", yaml_1_1=False) == ["yes", "on", True]


CLEAN = "kind: A\ndata: {x: é, 80: 1}\n---\nkind: B\ndata: {x: é, 80: 1}\n"
SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "empty documents and comments": f"---\n# nothing\n---\n{CLEAN}---\n".encode(),
    "a List with anchors": "kind: List\nitems:\n- &a {kind: A, data: {x: é, 80: 1}}\n- {kind: B, <<: *a}".encode(),
    "JSON": b'{"kind": "List", "items": [\n\t{"kind": "A", "data": {"x": "\\u00e9", "80": 1}},\n'
    b'\t{"kind": "B", "data": {"x": "\\u00e9", "80": 1}}]}',
}


@pytest.mark.parametrize("data", SAVED.values(), ids=list(SAVED))
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read_objects(data, "f") == [{"kind": kind, "data": {"x": "é", "80": 1}} for kind in "AB"]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
REFUSED = {
    "a duplicate key": (b"a: 1\nb: 2\na: 3", 'f, line 3: the key "a" appears twice'),
    "bad syntax": (b"a: 1\n b: 2", "f, line 2: not valid YAML"),
    "an unquoted template": (b"a: {{ x }}", "put it in quotes"),
    "not an object": (b"a: 1\n---\n- x", "f, line 3: this is not a Kubernetes object"),
    "another encoding": ("a: é!".encode("latin-1"), "save it as UTF-8"),
    "a tab": (b"a:\n\tb: 1", "indent with spaces"),
    "a no-break space": ("kind:\xa0A".encode(), "use plain spaces"),
    "full-width letters": ("kind: \uff21".encode(), r"kind has the character U\+FF21"),
    "an alias bomb": (BOMB.encode(), "the aliases expand"),
    "an alias to itself": (b"a: &a [*a]", "no anchor before it"),
    "deep nesting": (b"a: " + b"[" * 200, "deeper than 100"),
}


@pytest.mark.parametrize(("data", "complaint"), REFUSED.values(), ids=list(REFUSED))
def test_bad_files_are_refused(data, complaint):
    with pytest.raises(DocumentError, match=complaint):
        read_objects(data, "f")


@given(st.text() | st.sampled_from([*SCALARS, "<<", "y"]))
def test_text_stays_text(text):
    assert load(dump({text: [text]})) == {text: [text]}
