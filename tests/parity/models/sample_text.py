"""Model-written text that tries a tokenizer, and the environment for asking the hub."""

# ruff: noqa: RUF001

import os

from sentence_pairs import PAIRS

HUB = {"HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "")}

SCRIPTS = [
    "Мельница стоит у реки, и колесо вращается.",
    "水車は川のそばで回っています。ｶﾀｶﾅと１２３。",
    "磨坊在河边，水轮不停地转。",
    "चक्की नदी के किनारे खड़ी है।",
    "تقف الطاحونة بجانب النهر، وتدور العجلة.",
    "물레방아가 강가에서 돕니다.",
    "Ο ΜΥΛΟΣ είναι δίπλα στο ποτάμι.",
    "Příliš žluťoučký kůň; İstanbul'da naïve café ﬁne ½ x² …",
    "🌊👩‍👩‍👧‍👦 🇳🇱 ok👍🏽!! :-) $5+3=8 a_b@c.d",
    "it's IT'S we'll  they've\tI'd 1,234.50 3rd",
    "x" * 120 + " short\u00a0space\u2009thin",
]


def sample_lines():
    return [*SCRIPTS, *(sentence for pair in PAIRS for sentence in pair)]
