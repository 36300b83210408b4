"""The peak again, with every stream held whole, so that no caller sees a cut."""

from stresses import peak
from stresses.trial import Trial


async def run(trial: Trial) -> None:
    await peak.run(trial, holds_streams=True)
