"""Ending a `tailrace cutover` in this process after any of its steps, as a kill would."""

from contextlib import suppress
from itertools import count

from tailrace.app.move_verbs import _Worker
from tailrace.service.moving_connect import Connect


class _Killed(BaseException):
    pass


class Mortality:
    def __init__(self, monkeypatch, after_each_step=lambda: None):
        self._steps_left = 0
        self._after_each_step = after_each_step
        for owner, step in ((_Worker, "tell"), (Connect, "tell"), (Connect, "set_offsets")):
            monkeypatch.setattr(owner, step, self._counted(getattr(owner, step)))

    def kill_after(self, steps, run):
        """What `run` returns, or None if it was killed."""
        self._steps_left, reply = steps, None
        with suppress(_Killed):
            reply = run()
        self._steps_left = 0
        return reply

    def step_by_step(self, run):
        """Each run comes one step further than the last."""
        return next(filter(None, (self.kill_after(steps, run) for steps in count(1))))

    def _counted(self, step):
        def call(*arguments):
            reply = step(*arguments)
            self._after_each_step()
            self._steps_left -= 1
            if self._steps_left == 0:
                raise _Killed
            return reply

        return call
