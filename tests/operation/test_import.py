import json
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from hypothesis import given
from hypothesis import strategies as st

from ailab.core.models import AuditEntry
from ailab.core.text import records
from ailab.operation.verification import verify
from governance.models import Proposal
from incidents.actions import failed
from incidents.models import Event, Incident, RoutingRecord
from modes.queries import read_mode

pytestmark = pytest.mark.postgresql

SAMPLES = Path(__file__).parent / "predecessor"
LINES = [
    json.loads(line) for line in (SAMPLES / "routing_history.jsonl").read_text(encoding="utf-8").splitlines()
]
JSONL = "\n".join(json.dumps(line, ensure_ascii=False) for line in LINES)


def counts():
    return [model.objects.count() for model in (Event, Incident, RoutingRecord, Proposal, AuditEntry)]


def test_the_six_files_are_imported_once_and_set_nothing_off(db, django_capture_on_commit_callbacks):
    def never(**kwargs):
        pytest.fail("An imported incident was announced.")

    call_command("import", SAMPLES, "--dry-run")
    assert counts() == [0] * 5
    failed.connect(never)
    with django_capture_on_commit_callbacks() as dispatched:
        call_command("import", SAMPLES)
    failed.disconnect(never)
    once = counts()
    call_command("import", SAMPLES)
    assert (counts(), dispatched, read_mode().mode) == (once, [], "plan")
    assert [(each.event_type, each.node, each.timestamp.timestamp()) for each in Event.objects.all()] == [
        ("routing_error", "gpu-b", 1778910300),
        ("context_overflow", "", 1778910305),
        ("failover", "gpu-a", 1778910305),
        ("high_latency", "gpu-a", 1778910305),
        ("node_offline", "nas.invalid", 1778929992),
        ("node_failure", "gpu-b", 1778930000),
    ]
    assert not Incident.objects.filter(closed_at=None).exists()
    assert dict(Proposal.objects.values_list("revision__command", "status")) == {
        "df -h": "executed",
        "docker restart qdrant": "rejected",
        "uptime": "expired",
    }
    assert {(entry.actor, entry.record["payload"]["imported"]) for entry in AuditEntry.objects.all()} == {
        ("(imported)", True)
    }
    assert verify().entries == 7


def test_an_imported_proposal_can_be_read(api, browse, ada):
    call_command("import", SAMPLES / "command_proposals.jsonl")
    assert "850G" in api(ada).get("/api/commands/3f2a9c1e-77b").json()["result"]["output"]
    assert "850G" in browse(ada).get(Proposal.objects.get(pk="3f2a9c1e-77b").get_absolute_url()).text


def respelt(line):
    as_text = {
        name.upper(): json.dumps(value) if isinstance(value, int | float) else value
        for name, value in line.items()
    }
    return as_text | {"TIMESTAMP": line["timestamp"] * 1000}


@pytest.mark.parametrize(
    "content",
    [
        JSONL.encode("utf-8-sig"),
        JSONL.replace("\n", "\r\n\r\n").encode("utf-16"),
        JSONL.encode("utf-16-le"),
        JSONL.replace("\n", "\r").encode("cp1252"),
        json.dumps(LINES).encode(),
        f"```json\n// exported\n{JSONL}\n```".encode(),
        json.dumps([respelt(line) for line in LINES], indent=2).encode(),
        JSONL.replace("1778910000", '"2026-05-16T07:40:00+02:00"').encode(),
    ],
)
def test_a_file_saved_another_way_holds_the_same_records(db, tmp_path, capsys, content):
    (tmp_path / "export.txt").write_bytes(content)
    call_command("import", tmp_path / "export.txt", SAMPLES / "routing_history.jsonl")
    assert capsys.readouterr().out.splitlines() == [
        "export.txt: 3 imported, 0 already there, 0 bad",
        "routing_history.jsonl: 0 imported, 3 already there, 0 bad",
    ]


def test_bad_lines_are_named_and_the_rest_is_imported(db, tmp_path, capsys):
    path, good = tmp_path / "routing_history.jsonl", f"{JSONL}\n{JSONL.splitlines()[-1]}"
    path.write_text(
        f'{{"timestamp": 1, "succ\n{{"timestamp": "ayer", "success": true}}\n7\n{{"a": 1,\n{good}'
    )
    with pytest.raises(CommandError, match="5 could not be read"):
        call_command("import", path, tmp_path / "missing.jsonl")
    problems = capsys.readouterr().err.splitlines()
    assert [problem.split(": ")[0] for problem in problems[:4]] == [f"{path}:{line}" for line in (1, 2, 3, 4)]
    assert "timestamp: Must be" in problems[1]
    assert RoutingRecord.objects.count() == 4


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(
    st.lists(st.dictionaries(st.text(max_size=4), VALUES, max_size=3), max_size=6),
    st.sampled_from([None, 2]),
    st.booleans(),
)
def test_records_do_not_depend_on_where_a_chunk_ends(tmp_path, monkeypatch, objects, indent, as_array):
    monkeypatch.setattr(records, "CHUNK", 3)
    text = (
        json.dumps(objects, indent=indent)
        if as_array
        else "\n".join(json.dumps(each, indent=indent) for each in objects)
    )
    (tmp_path / "file").write_text(text)
    assert [record.fields for record in records.read_records(tmp_path / "file")] == objects


@pytest.mark.parametrize("chunk", [7, 23, 50, 65536])
@pytest.mark.parametrize(
    "save",
    [
        json.dumps,
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: f"[{', '.join(json.dumps(row, indent=2) for row in rows)}]",
    ],
)
def test_a_bad_element_does_not_lose_the_rest_of_its_array(tmp_path, monkeypatch, save, chunk):
    monkeypatch.setattr(records, "CHUNK", chunk)
    rows = [{"n": number, "ok": number != 2} for number in range(5)]
    (path := tmp_path / "array.json").write_text(save(rows).replace("false", "False"))
    read = [getattr(each, "fields", None) for each in records.read_records(path)]
    assert read == [row if row["ok"] else None for row in rows]


def test_an_older_copy_does_not_undo_a_proposals_outcome(db, tmp_path):
    line = {"id": "a", "command": "df", "created_at": 1778920000}
    (tmp_path / "command_proposals.jsonl").write_text(json.dumps(line | {"status": "executed"}))
    (tmp_path / "command_proposals.jsonl.1").write_text(json.dumps(line | {"status": "pending"}))
    call_command("import", tmp_path)
    assert Proposal.objects.get().status == "executed"


def test_every_line_is_in_the_count(db, tmp_path, capsys):
    (path := tmp_path / "routing_history.jsonl").write_text(f"{JSONL}\n{JSONL}")
    call_command("import", path)
    assert capsys.readouterr().out == "routing_history.jsonl: 3 imported, 3 already there, 0 bad\n"


def test_a_result_that_only_says_success_reads_back_as_one(db, tmp_path):
    line = {"id": "a", "command": "ls", "status": "executed", "created_at": 1, "result": {"success": "true"}}
    (path := tmp_path / "command_proposals.jsonl").write_text(json.dumps(line))
    call_command("import", path)
    assert Proposal.objects.get().result.success
