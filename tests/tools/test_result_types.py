"""The results that are sized as JSON, and so built as JSON, have only the fields of their types."""

import msgspec

from serial_hub.operations.exchange import Received
from serial_hub.operations.logs import Found, LogEntry


def assert_fits(result, kind):
    assert result.keys() <= set(kind.__struct_fields__)
    msgspec.convert(result, kind)


def test_results_fit_their_types(home, device):
    device.echo()
    with home.attach("ada") as user:
        source = user.open(port=device.path)["source"]
        exact = {"include_hex": True}
        assert_fits(
            user.transact(data="t=12\x1b[m\n", regex=r"t=(?P<t>\d+).*\n", **exact), Received
        )
        assert_fits(user.read(from_offset=0, **exact), Received)
        device.send(b"x" * 4000 + b"\nlogin: panic\n")
        assert_fits(user.receive(on=[["login:", "root"]], fail_on=["panic"], **exact), Received)
        assert_fits(last := user.read(from_offset=0, last_lines=1, **exact), Received)
        assert last["omitted"]["bytes"] > 4000
        query = {"connection_id": source, "contains": "xxx", "limit": 1, "max_bytes": 2048}
        (long,) = user.log_query(**query, **exact)["entries"]
        assert long["clipped"]
        assert_fits(long, LogEntry)
        for mode in ("brief", "group", "count"):
            assert_fits(user.log_query(connection_id=source, **{mode: True}), Found)
        assert_fits(found := user.log_query(connection_id=source, **exact), Found)
    for entry in found["entries"]:
        assert_fits(entry, LogEntry)
