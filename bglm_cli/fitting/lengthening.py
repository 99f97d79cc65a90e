"""How much longer to run chains that are sound, but short of effective draws."""

from math import ceil

from bglm_cli.posterior.fit import Attempt, Run

# Both aims lie well inside the limits. Chains that stopped as soon as they passed would often pass by luck.
_AIMED_ESS, _AIMED_SHARE = 800, 0.2  # the smaller of a number, and a share of the draws
_AIMED_RHAT = 1.007
_WORST_RHAT, _FEWEST = 1.1, 30
_LONGEST = 12  # times the length asked for; a new warm-up is then the better bet
_MOST_CUT_SHORT = 0.05  # the share of trajectories that reach the limit on depth


def has_mixed(attempt: Attempt) -> bool:
    """Whether the chains have met, so that their draws roughly describe the posterior."""
    return attempt.rhat <= _WORST_RHAT and attempt.ess >= _FEWEST


def lengthening(run: Run, before: Attempt | None, asked_thin: int) -> int:
    """The factor that should mend a run's ESS and R-hat; 1 if there is no need, or length is no remedy.

    In chains that mix, the ESS grows with the length and R-hat's excess falls with it. `before` is the
    attempt of which this run is a lengthening already; if that bore no fruit, neither will another.
    """
    attempt, transitions = run.attempt, run.draws.transitions
    assert transitions
    settings = attempt.settings
    if (
        not attempt.problems
        or attempt.divergences
        or not has_mixed(attempt)
        or (transitions.treedepth >= settings.max_treedepth).mean() > _MOST_CUT_SHORT * settings.stride
        or (before and attempt.ess < before.ess * (settings.thin / before.settings.thin) ** 0.5)
    ):
        return 1
    aim = min(_AIMED_ESS, _AIMED_SHARE * transitions.lp.size)
    wanted = max(2, ceil(aim / attempt.ess), ceil((attempt.rhat - 1) / (_AIMED_RHAT - 1)))
    allowed = _LONGEST * asked_thin // settings.thin
    return min(wanted, allowed) if allowed * attempt.ess >= 0.6 * aim and allowed > 1 else 1
