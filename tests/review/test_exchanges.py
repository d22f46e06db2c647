from hypothesis import given
from hypothesis import strategies as st

from exitgate.review.exchanges import exchanges
from tests.review.records import denied, request, response


def test_gates_that_use_the_same_id_are_kept_apart():
    records = [request(chain="a"), request(chain="b"), response(chain="b"), response(chain="a", status=404)]
    assert [exchange.response["status"] for exchange in exchanges(records)] == [404, 200]


def test_copies_of_a_request_take_the_copies_of_its_response_in_turn():
    records = [request(seq=1), request(seq=2), response(seq=3), response(seq=4)]
    assert [(e.request, e.response) for e in exchanges(records)] == [
        (records[0], records[2]),
        (records[1], records[3]),
    ]


def test_a_request_that_never_ends_holds_back_only_a_window():
    records = iter([request("open"), *(denied(str(number)) for number in range(10))])
    assert next(exchanges(records, window=3)).request["id"] == "open"
    assert len(list(records)) == 7


@given(
    st.lists(st.tuples(st.sampled_from([request, denied, response]), st.sampled_from("abc"))),
    st.integers(0, 5),
)
def test_every_record_comes_out_once_and_requests_keep_their_order(steps, window):
    records = [make(id, seq=seq) for seq, (make, id) in enumerate(steps)]
    joined = list(exchanges(records, window))
    assert [e.request for e in joined if e.request] == [r for r in records if r["event"] == "request"]
    responses = sorted((e.response for e in joined if e.response), key=lambda record: record["seq"])
    assert responses == [r for r in records if r["event"] == "response"]
    assert all(e.request["id"] == e.response["id"] for e in joined if e.request and e.response)
