import pytest
from kafka.errors import TopicAuthorizationFailedError, UnknownBrokerIdError

from doubtline.connectors.kafka.clients import UnreachableError, kafka_errors
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.schemas.errors import DoubtlineError


@pytest.mark.parametrize(
    ("error", "is_retried"), [(UnknownBrokerIdError(0), True), (TopicAuthorizationFailedError(), False)]
)
def test_a_cluster_that_is_still_starting_is_waited_for_and_a_refusal_is_not(error, is_retried):
    with pytest.raises(DoubtlineError) as raised, kafka_errors(Cluster()):
        raise error
    assert isinstance(raised.value, UnreachableError) == is_retried
