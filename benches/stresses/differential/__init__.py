"""Seeded provider trouble, played to the official SDKs both direct and through the gateway."""

from stresses.trial import Trial


async def run(trial: Trial) -> None:
    # The SDKs take seconds to import, and would lengthen the collector's pauses in the parts that are timed.
    from stresses.differential import runner

    await runner.run(trial)
