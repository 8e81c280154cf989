"""What is known of each kind of adapter's speed."""

from collections.abc import Mapping
from typing import Any

from ..common.chooser import Profile


def for_adapter(info: Mapping[str, Any]) -> Profile:
    return Profile("any GPU", 132, ())
