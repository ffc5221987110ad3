import pytest

from machine.node import this_node
from machine.policy.judge import recheck
from machine.policy.planner import make_plan
from machine.sandbox.execution import Execution


@pytest.fixture
def prepare(workspace):
    def execution(line, **options):
        verdict = make_plan(line, this_node.policy(), **options)
        assert verdict.plan, verdict.reason
        return Execution(verdict.plan, recheck(verdict.plan, this_node.policy()), this_node.confinement())

    return execution


@pytest.fixture
def execute(prepare):
    def outcome(line, **options):
        execution = prepare(line, **options)
        return execution.run(), execution.output.read()[0], execution.errors.read()[0]

    return outcome
