"""An algorithm that diverges on request."""

from pathlib import Path

from distrl.agents.deep.ddpg import DDPGSettings


class Diverging(DDPGSettings):
    """Its weights turn to NaN when the file `poison` exists, which it deletes unless `incurable`."""

    poison: str
    incurable: bool = False

    def build(self, spaces, seed, device):
        learner = super().build(spaces, seed, device)
        update = learner.update

        def poisoned(*args):
            result = update(*args)
            if Path(self.poison).exists():
                if not self.incurable:
                    Path(self.poison).unlink()
                for weights in learner.policy.parameters():
                    weights.detach().fill_(float("nan"))
            return result

        learner.update = poisoned
        return learner
