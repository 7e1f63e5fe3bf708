"""URLs, which are stored with a run's settings, and so may hold no secret."""

import re

from planfleet.common.errors import InputError


def is_url(place: object) -> bool:
    return isinstance(place, str) and re.match(r"[\w+:-]+://", place) is not None


def refuse_credentials(url: str) -> None:
    """The message does not repeat it."""
    if is_url(url) and re.search(r"://[^@]*:[^@]*@|\?", url):
        raise InputError(
            "A mirror's URL may hold no password and no query, since it is written to the run's "
            "settings. Give credentials in the environment, such as AWS_SECRET_ACCESS_KEY."
        )
