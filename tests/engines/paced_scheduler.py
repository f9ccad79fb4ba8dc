"""For vLLM's --scheduler-cls: makes one replica slow, or stops it in the middle of a prompt.

$PACES/NODE holds the seconds for each token, and the tokens of a request after which to stop.
The tokens of each step are added to $PACES/NODE.steps.
"""

import os
import re
import time
from pathlib import Path

from vllm.v1.core.sched.scheduler import Scheduler

PACE = Path(os.environ["PACES"], re.findall(r"/(w\d)/", os.environ["KVYARD_BLOCKS_URL"])[-1])


def read_pace():
    seconds, stop = PACE.read_text().split()
    return float(seconds), int(stop)


class Paced(Scheduler):
    def update_from_output(self, scheduler_output, *rest):
        if tokens := scheduler_output.total_num_scheduled_tokens:
            with PACE.with_suffix(".steps").open("a") as steps:
                print(tokens, file=steps)
        time.sleep(read_pace()[0] * tokens)
        while any(0 < read_pace()[1] <= each.num_computed_tokens for each in self.running):
            time.sleep(0.05)
        return super().update_from_output(scheduler_output, *rest)
