"""The decisions of a trigger over a long time. tests/sim/test_triggers.py has the stories."""

import random

from xbaton._daemon.config.schema import Trigger
from xbaton._daemon.triggers import decisions
from xbaton._daemon.triggers.incidents import IncidentLog, Sighting

S = 10**9


def test_a_week_of_short_pauses_alerts_nobody_and_hides_no_hang():
    trigger, log, rng = Trigger(name="t", group="g"), IncidentLog(), random.Random(1)
    sessions, alerts, most_held = [], [], 0

    def pause(began_ns, length_s):
        """Four hosts report it every 5 s from when it is overdue, each by a slightly wrong age."""
        for age_s in [*range(5, length_s, 5), length_s, length_s + 2]:
            now_ns, is_open = began_ns + age_s * S, age_s < length_s
            for host in "abcd":
                start_ns, kind = began_ns + rng.randrange(S // 10), "hang" if is_open else "stall"
                so_far_ns = min(age_s, length_s) * S
                log.observe(
                    host, [Sighting(f"{host}{began_ns}", kind, start_ns, so_far_ns, is_open)]
                )
            log.forget_old(now_ns, trigger.cooldown * 10**6)
            for each in log.incidents:
                if kind := decisions.kind_to_diagnose(trigger, log, each, now_ns):
                    each.session_id, each.diagnosed_as, each.diagnosed_ns = "id", kind, now_ns
                    sessions.append(each)
                if each.session_id:
                    steps = decisions.due_steps(trigger, log, each, now_ns)
                    each.done.update(steps)
                    alerts.extend([age_s] * ("alert" in steps))

    for now_s in range(1000, 7 * 86_400, 200):
        pause(now_s * S, rng.choice([1, 2, 3, 8, 20, 90]))
        most_held = max(most_held, len(log.incidents))
    assert alerts == []
    assert 500 < len(sessions) < 2000  # Of 3,019 pauses.
    assert most_held < 12
    pause((now_s + 100) * S, 200)
    assert alerts == [120]
