from doubtline.ops.bench.rig import Rig
from helpers.live import eventually, records, send


def test_the_benchmarks_baseline_passes_records_on(cluster, tmp_path):
    send(cluster, [(b"key", b"value")])
    with Rig(cluster.kafka, tmp_path).service(cluster, "bench.noop", "messages:verdicts"):
        assert eventually(lambda: records(cluster, "verdicts"), "the record")[0].value == b"value"
