"""`auto` on a service that has only just started. The steps' times are scripted, so no clock decides the outcome."""

from deployment import Deployment
from fake_verifiers import RecordingProxy


class ColdVerifier(RecordingProxy):
    """Reports steps that cost more for each row, as a CPU's do, and a first one that takes four times as long."""

    steps = 0

    def Verify(self, requests, context):
        for response in super().Verify(requests, context):
            if response.HasField("acceptance"):
                answer = response.acceptance
                answer.device_seconds = answer.step_seconds = (10 + 2 * answer.step_rows) * (1 if self.steps else 4)
                self.steps += 1
            yield response


def test_the_first_request_drafts_nearly_as_well_as_a_later_one(start, demo_pair):
    services = Deployment(start, demo_pair)
    with ColdVerifier(services.verifier().address) as cold:
        drafter = services.drafter(cold.address)
        first, *_, later = (drafter.client.generate("import os", max_tokens=128) for _ in range(3))
        drafter.stop()
    assert first == later
    assert len(first.accept_lengths) <= 1.25 * len(later.accept_lengths) < 64
