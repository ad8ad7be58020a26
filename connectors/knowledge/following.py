"""Logs the live pipeline's verdicts and reviews as feedback. Each copy of a store gets all of them."""

import logging
import threading
import time

from doubtline.connectors.database import Database
from doubtline.connectors.kafka.cluster import Cluster
from doubtline.connectors.kafka.follower import Follower
from doubtline.connectors.knowledge.feedback import log_feedback
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Review, Verdict

_RETRY_SECONDS = 30


def follow_feedback(cluster: Cluster, database: Database) -> None:
    """A locked or full store delays no verdict: the feedback waits in Kafka until it can be written."""
    kinds = {"verdicts": Verdict, "assessments": Review}
    follower = Follower(cluster, "knowledge", kinds, database, lambda db, arrival: log_feedback(db, arrival.event))
    while True:
        try:
            follower.run(threading.Event())
        except DoubtlineError as error:
            logging.getLogger("doubtline").warning("Feedback is not being logged: %s", error)
            time.sleep(_RETRY_SECONDS)
