import dclust
from dclust.service.pipeline import saving


def test_a_heartbeat_during_the_last_check_is_not_taken_for_damage(
    blobs, write_store, job, output, monkeypatch
):
    check_totals = saving._check_totals

    def check_beside_a_heartbeat(state):
        monitor, kind = state.monitor, type(state.monitor.attempt.folder)
        sizes = kind.sizes

        def list_and_then_beat(folder):
            found = sizes(folder)
            monitor.log("a further line")
            monitor.store_log()
            return found

        with monkeypatch.context() as patch:
            patch.setattr(kind, "sizes", list_and_then_beat)
            check_totals(state)

    monkeypatch.setattr(saving, "_check_totals", check_beside_a_heartbeat)
    write_store(blobs(50, 50, 50)[0])
    assert dclust.run(job(results={"report": False})).status == "succeeded"
    assert "a further line" in (output / "latest" / "log.txt").read_text()
    assert dclust.verify(output) == []
