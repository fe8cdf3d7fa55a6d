"""What a guard's streams share: the log of steps, the limits' forecast, and the policies in the contest."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from stepwire.compiled.struct import Doubles
from stepwire.core.checkpoint import Arrays, Checkpoint, Joined, nested, part
from stepwire.core.rows import RowLayout
from stepwire.guard.aims import Aims
from stepwire.guard.increments import IncrementModel
from stepwire.guard.standings import Entrant, Kind, Role, Standings
from stepwire.guard.steering import Forecast, Steering
from stepwire.guard.turns import LONGEST, SHORTEST, WINDOW, Turn, probe_signal
from stepwire.guard.watch import Watch
from stepwire.learners.learner import Learner

PIECE_ROWS, LOG_PIECES = 250, 40
FIRST_RESTRAINT, RESTRAINT_FACTOR = 0.25, 5.0
PROBE, BLIND_PROBE = 0.02, 0.15
"""Shares of the range: beside a baseline, and from standing still."""
ROLES: tuple[Role, ...] = ("baseline", "probe", "challenger", "champion")
LATE_SHARE, FIRST_FORECAST = 0.1, 30


def restraint_of(rung: int) -> float:
    return float(FIRST_RESTRAINT / RESTRAINT_FACTOR**rung)


class Log:
    """The latest rows, in pieces that never change, so that a snapshot copies little."""

    def __init__(self, columns: int) -> None:
        self._columns = columns
        self._pieces: list[Doubles] = []
        self._latest: list[Doubles] = []

    def add(self, row: Doubles) -> None:
        self._latest.append(row)
        if len(self._latest) == PIECE_ROWS:
            self._pieces, self._latest = [*self._pieces, np.array(self._latest)][-LOG_PIECES:], []

    def rows(self) -> Joined:
        return Joined([*self._pieces, np.array(self._latest).reshape(-1, self._columns)])

    def restore(self, rows: Any) -> None:
        rows = np.zeros(0) if rows is None else np.asarray(rows)
        *pieces, latest = np.split(
            rows.reshape(-1, self._columns), range(PIECE_ROWS, len(rows) + 1, PIECE_ROWS)
        )
        self._pieces, self._latest = pieces, list(latest)


@dataclass(frozen=True)
class Pilot:
    """A frozen policy: a tracker's gains, or a learner of whose correction a share is applied."""

    gains: Doubles | None = None
    learner: Learner | None = None
    share: float = 1.0
    arrays: Arrays = field(default_factory=dict)

    @classmethod
    def tracking(cls, arrays: Arrays) -> "Pilot":
        """They hold its gains and, if it was fitted to a log, its support."""
        return cls(arrays["gains"], arrays=arrays)


@dataclass
class Record:
    standings: Standings
    watch: Watch = field(default_factory=Watch)
    turn: Turn = field(default_factory=Turn)
    windowed: bool | None = None
    steps: int = 0
    episodes: int = 0
    forecast_due: int = FIRST_FORECAST


class Referee:
    def __init__(
        self, steering: Steering, aims: Aims, layout: RowLayout, seed: int, guarding: bool, contested: bool
    ) -> None:
        """Unless it is `contested`, the learner alone acts, within the limits."""
        self.steering, self.aims, self.seed, self.contested = steering, aims, seed, contested
        self._watched = layout.measured & ~aims.set_points
        self._only_watches = aims.wishes.authority == 0
        """Every rival would then be the baseline under another name, and could win only by luck."""
        tracks = len(aims.goals) and not len(steering.table) and steering.movable.any()
        kinds: list[Kind] = ["tracker", "learner"] if tracks else ["learner"]
        self.record = Record(Standings(kinds, guarding))
        self.log = Log(1 + len(steering.modelled) + len(steering.low))
        self.forecast: Forecast | None = None
        self.pilots: dict[str, Pilot] = {}
        self.lead: object = None
        """The stream whose steps are scored."""
        self._job: Future[tuple[Forecast | None, Entrant | None, Pilot | None]] | None = None
        self.begin_turn(Turn())

    def begin_turn(self, turn: Turn) -> None:
        record = self.record
        record.turn, standings = turn, record.standings
        self.alarm = record.watch.alarm(turn.role, self.aims, self._watched) if standings.guarding else None
        size = PROBE if standings.guarding or standings.champion else BLIND_PROBE
        columns = len(self.steering.low) + 1
        self.probes = (
            probe_signal(self.seed, turn.number, columns) if turn.role == "probe" else np.zeros((0, columns))
        )
        self.probe_size = size

    def role(self, learning: bool, handed_back: bool, leading: bool = True) -> Role:
        turn = self.record.turn
        if handed_back or self._only_watches or (learning and turn.stopped):
            return "baseline"
        return turn.role if learning and leading else "champion" if "champion" in self.pilots else "baseline"

    def pilot(self, role: Role) -> Pilot | None:
        return None if role == "baseline" else self.pilots.get("champion" if role == "probe" else role)

    def watch_step(self, sensors: Doubles) -> None:
        turn = self.record.turn
        if turn.role != "baseline" and turn.missed > LATE_SHARE * max(turn.steps, SHORTEST):
            turn.stopped = turn.stopped or "its actions came late"
        if self.alarm and not turn.stopped:
            turn.stopped = self.alarm.cause(turn.steps, turn.reward, turn.travel, sensors)

    def is_over(self, episode_ended: bool, age: int) -> bool:
        record, steps = self.record, self.record.turn.steps
        if record.windowed is None and (episode_ended or age >= LONGEST):
            record.windowed = not episode_ended
        if record.windowed:
            return steps >= WINDOW
        return steps >= SHORTEST and (episode_ended or (age >= LONGEST and steps >= LONGEST))

    def end_turn(self, learner: Learner, in_background: bool) -> None:
        record = self.record
        turn, standings, watch = record.turn, record.standings, record.watch
        if standings.champion and not standings.champion.scores:
            # It has won only on a log, and must now do so on the plant.
            standings.champion, standings.challenger = None, standings.champion
            self.pilots["challenger"] = self.pilots.pop("champion")
        if turn.void:
            self.begin_turn(Turn(turn.role, turn.number))
            return
        if turn.role == "baseline":
            watch.trips |= turn.terminated
            watch.add_course(turn.course if turn.steps <= WINDOW or not record.windowed else [])
        elif (
            turn.terminated
            and not watch.trips
            and turn.reward < min((each[-1] for each in watch.courses), default=0)
        ):
            turn.stopped = turn.stopped or "the episode ended in a trip"
        if not turn.stopped:
            watch.widen(turn.lowest, turn.highest, turn.travel)
        reigned = standings.champion
        standings.record(turn.role, turn.score(bool(record.windowed)), turn.stopped)
        watch.courses = watch.courses[max(len(watch.courses) - len(standings.baseline.scores), 0) :]
        if standings.changed_at == standings.steps:
            self.forecast = None  # That of another plant would make the baseline swing.
            watch.logged = []
        if standings.champion and standings.champion is not reigned:
            self.pilots["champion"] = self.pilots["challenger"]
        self.pilots = {role: pilot for role, pilot in self.pilots.items() if getattr(standings, role)}
        role = "baseline" if self._only_watches else standings.next_role()
        if role is None or (turn.role == "probe" and len(self.aims.bounds)):
            self._work(learner, role is None, in_background)
        self.collect()
        self.begin_turn(
            Turn(role or ("challenger" if standings.challenger else standings.reigning), turn.number + 1)
        )

    def keep_forecast(self, learner: Learner, in_background: bool) -> None:
        """Where the learner's own exploring is what shows the plant."""
        record = self.record
        if len(self.aims.bounds) and record.steps >= record.forecast_due:
            record.forecast_due = record.steps + min(record.steps // 2, 2 * LONGEST)
            self._work(learner, False, in_background)
        self.collect()

    def _work(self, learner: Learner, enters: bool, in_background: bool) -> None:
        """A fit takes longer than a period, so in real time it has a thread."""
        if self._job:
            return
        standings = self.record.standings
        entrant = standings.next_entrant() if enters else None
        policy = (
            learner.snapshot().without_replay()
            if entrant and entrant.kind == "learner" and not learner.diverged()
            else None
        )
        job = self.log.rows(), self.record.steps - standings.changed_at, entrant, learner, policy
        if in_background:
            pool = ThreadPoolExecutor(1, "stepwire-guard")
            self._job = pool.submit(self._made, *job)
            pool.shutdown(wait=False)
        else:
            self._job = Future()
            self._job.set_result(self._made(*job))

    def _made(
        self, log: Joined, recent: int, entrant: Entrant | None, learner: Learner, policy: Checkpoint | None
    ) -> tuple[Forecast | None, Entrant | None, Pilot | None]:
        tracks, forecast = entrant and entrant.kind == "tracker", None
        pilot = _learner_pilot(learner, policy, entrant.rung) if policy and entrant else None
        with np.errstate(all="ignore"):
            model = (
                IncrementModel.fitted(np.asarray(log)[-recent:], self.steering)
                if tracks or len(self.aims.bounds)
                else None
            )
            if model and len(self.aims.bounds):
                forecast = model.forecast(self.steering, self.aims)
            if model and entrant and tracks:
                gains = model.tracking_gains(
                    self.steering,
                    restraint_of(entrant.rung),
                    self.record.standings.guarding,
                )
                pilot = None if gains is None else Pilot.tracking({"gains": gains})
        return forecast, entrant, pilot

    def collect(self) -> None:
        if not (self._job and self._job.done()):
            return
        (forecast, entrant, pilot), self._job = self._job.result(), None
        self.forecast, standings = forecast or self.forecast, self.record.standings
        if entrant and standings.baseline.scores:
            standings.challenger = entrant
            if pilot:
                self.pilots["challenger"] = pilot
            else:
                standings.dismiss("it could not be made")

    def diagnostics(self, learning: bool, handed_back: bool) -> dict[str, float]:
        return {
            "in_control": ROLES.index(self.role(learning, handed_back)),
            "promotions": self.record.standings.promotions,
        }

    def in_control(self, learning: bool, handed_back: bool) -> dict[str, str]:
        role, standings, turn = self.role(learning, handed_back), self.record.standings, self.record.turn
        why = {
            "probe": "small steps are added to its action, to see how the plant answers",
            "challenger": f"it is on trial against the {standings.reigning}",
            "champion": standings.reason,
            "baseline": "its reward is being measured" if standings.champion else standings.reason,
        }[role]
        if role == "baseline" and (handed_back or turn.stopped):
            why = "control was handed back" if handed_back else f"the {turn.role} was stopped: {turn.stopped}"
        if self._only_watches:
            why = "the authority is 0, so Stepwire only watches"
        entrant = {"challenger": standings.challenger, "baseline": None}.get(role, standings.champion)
        return {"role": role, "controller": str(entrant or standings.baseline), "reason": why}

    def state(self) -> Arrays:
        state = {"record": np.frombuffer(msgspec.msgpack.encode(self.record), np.uint8)}
        state |= nested("forecast", self.forecast._asdict() if self.forecast else {})
        for role, pilot in self.pilots.items():
            state |= nested(role, pilot.arrays)
        return state

    def restore(self, state: Arrays, learner: Learner, header: dict[str, Any]) -> None:
        self.record, self._job = msgspec.msgpack.decode(state["record"].tobytes(), type=Record), None
        self.forecast = Forecast(**forecast) if (forecast := part("forecast", state)) else None
        self.pilots = {}
        for role in ("champion", "challenger"):
            if entrant := getattr(self.record.standings, role):
                arrays = part(role, state)
                self.pilots[role] = (
                    Pilot.tracking(arrays)
                    if entrant.kind == "tracker"
                    else _learner_pilot(learner, Checkpoint(header, arrays), entrant.rung)
                )
        self.begin_turn(self.record.turn)


def _learner_pilot(learner: Learner, policy: Checkpoint, rung: int) -> Pilot:
    frozen = learner.from_checkpoint(policy, learner.network_factory)
    frozen.freeze()
    return Pilot(None, frozen, 0.25 * 2**rung, policy.arrays)
