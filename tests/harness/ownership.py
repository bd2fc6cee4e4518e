"""Who owns and stands by for a cluster's partitions."""

from collections import Counter

from tests.harness.engine import Engine
from tests.harness.waiting import PATIENCE_S, eventually


def wait_until_spread(gateway, processors, patience_s=PATIENCE_S):
    """Until the processors, given by URL, have even shares and one standby for each. Gives the partitions."""

    def spread():
        partitions = Engine(gateway.url).get("/v1/cluster")["partitions"]
        shares = Counter(each["owner"] for each in partitions)
        standbys = [[standby["caught_up"] for standby in each["standbys"]] for each in partitions]
        return (
            shares.keys() <= set(processors)
            and max(shares.values()) - min(shares[url] for url in processors) <= 1
            and all(each["in_charge"] for each in partitions)
            and all(each == [True] * (len(processors) > 1) for each in standbys)
            and partitions
        )

    return eventually(spread, "the partitions to be spread", patience_s)
