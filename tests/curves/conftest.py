import pytest

import sksurvjm as sj


@pytest.fixture(scope="session")
def colon():
    return sj.datasets.load_colon()


@pytest.fixture(scope="session")
def deaths(colon):
    return sj.make_cohort(colon, id="id", event_time="time", event="death", baseline=["rx", "age", "sex"])


@pytest.fixture(scope="session")
def relapses(colon):
    events = {"recurrence": ("recurrence_time", "recurrence")}
    return sj.make_cohort(
        colon, id="id", event_time="time", event="death", baseline=["rx", "age"], events=events
    )


@pytest.fixture(scope="session")
def infections():
    columns = {"id": "id", "start": "tstart", "stop": "tstop", "event": "status"}
    return sj.from_start_stop(
        sj.datasets.load_cgd(), **columns, baseline=["interferon", "age"], recurrent=True
    )
