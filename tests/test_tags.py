import pytest

from batchner.tags import parse_labels


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("o b-per i-per", "- B-per I-per"),
        ("O PER-B PER-I LOC-B", "- B-PER I-PER B-LOC"),
        ("O per-b per-i X", "- B-per I-per -"),
        ("Other B-PER I-PER", "- B-PER I-PER"),
        ("O OTHER PER X", "- -OTHER -PER -X"),
        ("_ B-X M-X E-X S-X", "- B-X M-X E-X S-X"),
        ("O B-VITAMIN-B I-VITAMIN-B", "- B-VITAMIN-B I-VITAMIN-B"),
        ("O VITAMIN-B e-mail", "- -VITAMIN-B -e-mail"),
    ],
)
def test_other_spellings_of_tags(labels, expected):
    parsed = parse_labels(labels.split())
    assert " ".join(f"{prefix}-{name or ''}" for prefix, name in parsed) == expected
