"""What the kit's sections share. The runner imports it too, and so it imports little."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KIT = Path(__file__).resolve().parents[2]
KINDS = ("sentences", "documents")


@dataclass(frozen=True)
class Bench:
    section: str
    results: str
    work: str
    #: On a CPU in the part of a card, in small.
    is_rehearsal: bool
    #: A checkpoint to use in place of the kit's two.
    own_model: str | None

    @property
    def model(self) -> str:
        return self.own_model or f"{self.work}/model"

    def corpus(self, kind: str) -> Path:
        return Path(self.work, f"{kind}.parquet")

    def sentences(self) -> list[str]:
        return (KIT / "sentences.txt").read_text("utf-8").splitlines()

    def precisions(self) -> list[str]:
        import torch

        has_fp8 = self.is_rehearsal or torch.cuda.get_device_capability() >= (8, 9)
        return ["fp16", "fp8"] if has_fp8 else ["fp16"]

    def record(self, name: str, **figures: Any) -> None:
        """At once, so that a section which then hangs or crashes has lost nothing."""
        rounded = {k: round(v, 4) if isinstance(v, float) else v for k, v in figures.items()}
        with Path(self.results, "figures.jsonl").open("a") as file:
            print(json.dumps({"section": self.section, "name": name} | rounded), file=file)

    def recorded(self, section: str) -> dict[str, dict[str, Any]]:
        rows = map(json.loads, Path(self.results, "figures.jsonl").read_text().splitlines())
        return {row["name"]: row for row in rows if row["section"] == section}


def use_fake_card() -> None:
    import pytest

    from tests.gpu import fake_card

    fake_card.install(pytest.MonkeyPatch())
