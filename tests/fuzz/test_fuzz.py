from random import Random

import pytest

from tests.fuzz import targets
from tests.fuzz.samples import SAMPLES, WORDS


def mutate(random, sample):
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(sample) + 1)
        end = start + random.choice((0, 1, 1, 4, 20))
        piece = random.choice(
            (b"", random.randbytes(1), random.choice(WORDS), sample[start:end] * 2)
        )
        sample = sample[:start] + piece + sample[end:]
    return sample


@pytest.mark.parametrize("name", SAMPLES)
def test_a_parser_survives_damaged_input(name):
    random, samples = Random(name), SAMPLES[name]
    for data in (*samples, *(mutate(random, random.choice(samples)) for _ in range(500))):
        getattr(targets, name)(data)


@pytest.mark.parametrize("name", ["events", "filters", "fetch_replies", "urls"])
def test_most_samples_reach_the_checks_behind_the_parser(name):
    assert sum(map(getattr(targets, name), SAMPLES[name])) > len(SAMPLES[name]) / 2


@pytest.mark.parametrize(
    ("name", "data"),
    [
        pytest.param("client_frames", b'["COUNT","c"]\n["REQ","s"]', id="a query without filters"),
        pytest.param(
            "fetch_replies",
            b"001e# service=git-upload-pack\n00000009a\0b\0c0000",
            id="a ref with two lists of capabilities",
        ),
        pytest.param("urls", b"http://host.example/a.git /", id="a space before the last slash"),
    ],
)
def test_an_input_that_once_failed(name, data):
    getattr(targets, name)(data)
