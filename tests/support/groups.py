"""A case's members as threads of this process, over real sockets."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from raiden_perf.bench.environment import describe_environment
from raiden_perf.bench.side import take_turns
from raiden_perf.coordination.caller import call
from raiden_perf.coordination.group import greet, terms_of
from raiden_perf.coordination.listener import Listener
from raiden_perf.devices import open_device
from raiden_perf.model.members import RECEIVER, SENDER
from raiden_perf.timing.context import Context
from tests.support.jobs import TOKEN, make_job


def run_group(*cases, members=None, **settings):
    """Each case's results, by their metrics, as the first receiver reports them."""
    members = members or cases[0].members
    jobs = {
        each: make_job(each.role, cases, 0, **settings).model_copy(
            update={"rank": each.rank, "members": members}
        )
        for each in members
    }
    device = open_device(cases[0].framework or "numpy", "cpu")

    def run(job):
        with ExitStack() as stack:
            if job.member == SENDER:
                found = [listener.accept(60) for _ in members[1:]]
            else:
                found = [call("127.0.0.1", listener.port, terms_of(job, TOKEN), 60)]
            peers = [stack.enter_context(peer) for peer in found]
            group = greet(peers, job, cases, TOKEN, describe_environment())
            context = Context(job.member, device, job.settings)
            return [
                {result.metric: result for result in document.results}
                for case in cases
                for document in take_turns(case, group, context)
            ]

    with (
        Listener("127.0.0.1", 0, terms_of(jobs[SENDER], TOKEN), len(members) - 1) as listener,
        ThreadPoolExecutor(len(members)) as threads,
    ):
        reports = dict(zip(members, threads.map(run, jobs.values()), strict=True))
    return reports[RECEIVER]
