"""Scripts may read columns by position, so a new one may only come after those that were released."""

import json
from pathlib import Path

import pytest

from exitgate.audit import records
from exitgate.review.query.columns import csv_columns, table_columns
from tests.review.commands import audit, objects

RELEASED = json.loads(Path(__file__).with_name("released_columns.json").read_text())


@pytest.mark.parametrize("table", RELEASED)
def test_a_table_begins_with_its_released_columns(table):
    columns = objects("sql", f"DESCRIBE {table}", "-", input="")
    assert ", ".join(f"{c['column_name']} {c['column_type']}" for c in columns).startswith(RELEASED[table])


def test_csv_begins_with_its_released_columns():
    assert audit("show", "--csv", "-", input="").stdout.startswith(
        "time,id,client,verdict,enforced,reason,method,scheme,host,port,path,query_keys,service,secrets,"
        "status,address,bytes_sent,bytes_received,duration_ms,masked,error,response_time,response_reason,"
        "detail,operations,overrides,truncated,approval,policy,chain,seq"
    )


def test_a_newly_declared_field_comes_after_the_released_columns(monkeypatch):
    class Added:
        added: str | None

    monkeypatch.setitem(records.EVENTS, "request", (Added, records.RequestRecord))
    last_released = {"exchange": table_columns("attempts"), "response_removed": table_columns("requests")}
    for last, columns in (last_released | {"seq": csv_columns()}).items():
        assert columns[columns.index(last) + 1] == "added"


def test_later_fields_follow_in_the_order_of_their_release():
    tokens = "input_tokens output_tokens cache_read_tokens cache_write_tokens"
    assert f"quiet message_of job model {tokens} cost estimated findings" in " ".join(csv_columns())
    for table, order in {
        "attempts": "exchange quiet message_of job findings",
        "responses": "exchange captured model usage",
        "requests": f"quiet message_of captured job model usage {tokens} cost estimated findings",
        "records": "captured job params labels started expires model",
    }.items():
        assert order in " ".join(table_columns(table))
